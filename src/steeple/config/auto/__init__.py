"""`agent: auto`: choosing an agent's settings from what the environment is like.

- `situation` joins what was measured of the environment with how much training there is time for.
- `recipes` has the portfolio of recipes, each a whole set of values for the settings.
- `scoring` adds how often, and on how many episodes, they are scored.
- `guidance` fits them to the user's demonstrations, references, limits and objectives.
- `fine_tuning` has the values that a policy under `train.init_from` dictates.
- `plan` has `AutoPlan`, the outcome, and `resolve` makes it while an experiment is loaded.

`steeple.search.auto` then trains the recipes.
"""
