"""`Settings`, which joins the sections of an experiment file that one training needs, with one value for each setting.

A *scenario* names other conditions to score a policy in, and the *nominal* conditions are those without any scenario.
The *task* is the part of `env` that can change an episode's rewards or end, such as its arguments and wrappers.
`train.changes` is a schedule of new values for the agent's settings. SB3 is Stable-Baselines3, whose algorithms can
take the place of Steeple's own. *Hooks* are functions written for AgentForge, another tuning tool, that build and score
the environment.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import PrivateAttr, SerializeAsAny, ValidationError, field_validator, model_validator
from pydantic.functional_validators import ModelWrapValidatorHandler

from steeple.agents import ALGORITHMS, Algorithm
from steeple.agents.sb3.settings import SB3Settings
from steeple.common.fields import Section
from steeple.common.suggestions import suggest_name
from steeple.config.document import KeyPath, child_items, get_at
from steeple.config.sections.algorithm_defaults import with_algorithm_defaults
from steeple.config.sections.env import TASK_KEYS, EnvSettings
from steeple.config.sections.evaluate import EvaluateSettings
from steeple.config.sections.goals import OBJECTIVE, RETURN, WEIGHTED_SUM, Bound, Goal, MetricSettings, Requirement
from steeple.config.sections.policy import PolicySettings
from steeple.config.sections.runtime import RuntimeSettings
from steeple.config.sections.scenarios import NOMINAL, ScenarioSettings
from steeple.config.sections.search import SearchSettings, Seed
from steeple.config.sections.train import TrainSettings, round_up
from steeple.envs.config import ConstructorCall, EnvConfig, UserCode
from steeple.envs.metrics import InfoMetric
from steeple.envs.vector_reward import is_component_name
from steeple.envs.wrappers.original_return import ORIGINAL_RETURN
from steeple.errors import InputError
from steeple.policy.file import SB3_PREFIX

DEFAULT_ALGORITHM = "ppo"
"""The algorithm of an `agent` section that names none."""
AUTO = "auto"
"""The value of `agent.algorithm` that leaves the choice to Steeple. Loading replaces it with an algorithm's name."""
REGISTERED_ALGORITHMS: dict[str, type[Algorithm]] = {}
"""The user's own algorithms and SB3's, by a name such as `file.py:Class` or `sb3:PPO`, as far as this process has
registered them."""
SHORTHAND_KEYS = {"env": "id", "agent": "algorithm"}
"""The sections that may be written as just a name, as in `agent: dqn`, and the key that the name stands for."""

_SEEDS_PER_SEARCH = 10**9
"""How far apart the first seeds of two searches lie, so that they share none."""
_LARGE_PRIME = 2**61 - 1
"""Keeps a search's seeds within what a `seed` may be."""
_DEFAULT_CURVE_POINTS = 10


def resolve_shorthand_path(path: KeyPath, value: Any) -> KeyPath:
    """Return the setting that receives a value written at `path`. A name written at `env` goes to `env.id`."""
    if len(path) == 1 and path[0] in SHORTHAND_KEYS and isinstance(value, str):
        return (*path, SHORTHAND_KEYS[str(path[0])])
    return path


def algorithm_name(agent: Any) -> str:
    """Return the algorithm that an unchecked `agent:` section names, in its standard spelling."""
    if not isinstance(agent, dict):
        return DEFAULT_ALGORITHM
    name = str(agent.get("algorithm", DEFAULT_ALGORITHM)).strip()
    return re.sub(f"(?i)^{SB3_PREFIX} *", SB3_PREFIX, name) if ":" in name else name.lower()


def algorithm_class(agent: Any) -> type[Algorithm] | None:
    """Return the settings class of the algorithm that an unchecked `agent:` section names, or None if it is unknown."""
    return (ALGORITHMS | REGISTERED_ALGORITHMS).get(algorithm_name(agent))


def to_plain_data(value: Any) -> Any:
    """Return nested data as YAML holds it: with lists for tuples, and with ordinary floats for subclasses of float."""
    if isinstance(value, dict):
        return {key: to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(item) for item in value]
    return float(value) if isinstance(value, float) else value


class Settings(Section):
    """The settings of a Steeple experiment."""

    seed: Seed = 0
    """Every random number follows from this."""
    env: EnvSettings
    agent: SerializeAsAny[Algorithm]
    policy: PolicySettings = PolicySettings()
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    metrics: dict[str, MetricSettings] = {}
    """Metrics of each scored episode that are read from `info`, by name."""
    require: dict[str, Requirement] = {}
    """By the name of a metric, a bound on its mean such as "< 0.01". Policies are ranked by these requirements first,
    and by `evaluate.objective` after."""
    scenarios: dict[str, ScenarioSettings] = {}
    """Other conditions to score the policy in, by name."""
    search: SearchSettings = SearchSettings()
    runtime: RuntimeSettings = RuntimeSettings()
    storage: str | None = None
    """The URL of a PostgreSQL, MySQL, MariaDB or SQLite database for the records of the trainings. By default, a file
    in the results folder."""

    _explicit_policy_keys: frozenset[str] = PrivateAttr(frozenset())

    @model_validator(mode="wrap")
    @classmethod
    def _validate_with_algorithm_defaults(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        sections = {"agent": {}, "policy": {}, "train": {}, **data}
        _declare_reward_components(sections)
        algorithm = algorithm_class(sections["agent"])
        settings = validate(with_algorithm_defaults(sections, algorithm) if algorithm else sections)
        if settings.sb3:
            settings._explicit_policy_keys = frozenset(data.get("policy", ()))
        return settings

    @field_validator("agent", mode="before")
    @classmethod
    def _validate_as_its_algorithm(cls, agent: Any) -> Algorithm:
        name = algorithm_name(agent)
        algorithm = algorithm_class(agent)
        if algorithm is None:
            raise _unknown_algorithm_error(name)
        return algorithm.model_validate(agent | {"algorithm": name} if isinstance(agent, dict) else agent)

    @property
    def sb3(self) -> SB3Settings | None:
        """The `agent` section if it names one of Stable-Baselines3's algorithms, and otherwise None."""
        return self.agent if isinstance(self.agent, SB3Settings) else None

    @property
    def explicit_policy_keys(self) -> frozenset[str]:
        """For an SB3 algorithm, the `policy:` settings that the user wrote. SB3 has its own defaults for the others."""
        return self._explicit_policy_keys

    @property
    def has_sharded_replay(self) -> bool:
        """Whether the processes that step the environments hold the replay buffer, instead of the learner."""
        return self.runtime.replay == "sharded" and self.runtime.explorers > 0 and self.agent.off_policy

    @property
    def obstacle_to_batching(self) -> str | None:
        """The setting, if any, that needs a batched simulator's copies one by one in training."""
        obstacles = {
            "env.wrappers": self.env.wrappers,
            "env.reset_options": self.env.reset_options,
            "a scenario with `use: training`": any(scenario.use == "training" for scenario in self.scenarios.values()),
            "an algorithm of SB3": self.sb3,
        }
        return next((name for name, is_present in obstacles.items() if is_present), None)

    @property
    def steps_as_batch(self) -> bool:
        """Whether training steps all of a process's copies in one call of a batched simulator."""
        return bool(self.env.vector) and not self.obstacle_to_batching

    @property
    def has_custom_scoring(self) -> bool:
        """Whether the user's objective function or hooks give the score. They may return any further metrics."""
        return bool(self.evaluate.objective_function) or self.env.uses_hooks

    @property
    def goal(self) -> Goal:
        """The objective and the requirements that policies are ranked by."""
        if self.evaluate.has_several_objectives:
            return replace(self.goal_of_first_objective, objective=WEIGHTED_SUM, sign=1)
        return self.goal_of_first_objective

    @property
    def goal_of_first_objective(self) -> Goal:
        """The same, but with the first of several objectives in the place of their weighted sum."""
        objective, sign = next(iter(self.evaluate.objectives.items()))
        bounds = {name: Bound.parse(text) for name, text in self.require.items()}
        return Goal(OBJECTIVE if self.has_custom_scoring else objective, sign, bounds)

    @property
    def objective_weights(self) -> tuple[float, ...]:
        """`train.weights`, or its default."""
        return self.train.weights or (1.0,) * len(self.evaluate.objectives)

    @property
    def reward_weights(self) -> dict[str, float]:
        """By metric, its signed weight in the reward that is learnt from. It is empty if that is the environment's.

        A lone objective is learnt from only if it is a component of a vector reward.
        """
        objectives = self.evaluate.objectives
        if not (self.evaluate.has_several_objectives or is_component_name(self.evaluate.objective)):
            return {}
        return {
            name: sign * weight
            for (name, sign), weight in zip(objectives.items(), self.objective_weights, strict=False)
        }

    @property
    def limits_on_steps(self) -> dict[str, Bound]:
        """The requirements that training could keep, because they are on metrics that are read from its steps."""
        return {name: Bound.parse(text) for name, text in self.require.items() if name in self.metrics}

    @property
    def constraints(self) -> dict[str, Bound]:
        """Those that it does keep."""
        return self.limits_on_steps if self.agent.is_constrained else {}

    @property
    def steering_metrics(self) -> tuple[InfoMetric, ...]:
        """The metrics that training reads at each step, for its reward or its constraints."""
        names = self.reward_weights.keys() | self.constraints.keys()
        return tuple(metric for metric in self.info_metrics if metric.name in names)

    @property
    def metric_names(self) -> list[str]:
        """The names of the built-in and the declared metrics. The user's own objective function may add others."""
        return [
            RETURN,
            ORIGINAL_RETURN,
            *self.metrics,
            *([WEIGHTED_SUM] if self.evaluate.has_several_objectives else []),
        ]

    @property
    def info_metrics(self) -> tuple[InfoMetric, ...]:
        """The declared metrics, in the form that the code which runs episodes takes."""
        return tuple(
            InfoMetric(name, metric.info or name, metric.per_episode, metric.value_when_absent, is_sparse=metric.sparse)
            for name, metric in self.metrics.items()
        )

    @property
    def validation_seed(self) -> int:
        """The seed that the validation episodes follow from."""
        return self.seed if self.evaluate.seed is None else self.evaluate.seed

    @property
    def search_seed(self) -> int:
        """The number that a search's seeds count up from: for its trials, and for retraining the best one."""
        if self.search.first_seed is not None:
            return self.search.first_seed
        return self.seed * _SEEDS_PER_SEARCH % _LARGE_PRIME

    @property
    def evaluation_interval(self) -> float:
        """The number of environment steps between the points of the learning curve."""
        return self.evaluate.every or self.train.schedule_steps / _DEFAULT_CURVE_POINTS

    def at_step(self, step: int) -> Self:
        """Return these settings with the entries of `train.changes` up to that environment step applied."""
        new_values: dict[str, Any] = {}
        for change in self.train.changes:
            if change.step <= step:
                new_values |= change.agent
        agent = self.agent
        if new_values:
            agent = agent.model_validate(agent.model_dump(warnings=False) | new_values)
        return self.model_copy(update={"agent": agent})

    def ended_at(self, step: int) -> Self:
        """Return the settings of the training that is the same as this one up to an update's step, and ends there."""
        if step >= self.train.total_steps:
            return self
        changes = tuple(change for change in self.train.changes if change.step < step)
        shortened: dict[str, Any] = {"steps": step, "changes": changes}
        if self._depends_on_length():
            shortened["planned_steps"] = self.train.schedule_steps
        return self.model_copy(update={"train": self.train.model_copy(update=shortened)})

    def _depends_on_length(self) -> bool:
        """Return whether a schedule, a callback or the points of the curve follow from the training's length."""
        agents = [self.agent, *(self.at_step(change.step).agent for change in self.train.changes)]
        has_schedule = bool(self.sb3) or any(agent.has_schedule for agent in agents)
        return has_schedule or bool(self.train.callback) or not self.evaluate.every

    def next_change_step(self, step: int) -> int:
        """Return the step of the first entry of `train.changes` after `step`, or the training's last step."""
        later_steps = [change.step for change in self.train.changes if change.step > step]
        return min([self.train.total_steps, *later_steps])

    def next_update_step(self, step: int, until: int) -> int:
        """Return the step of the first update at or past `until`, for a run that is now at `step`.

        A run can only stop at an update, and `train.changes` may alter the rollout length on the way.
        """
        until = min(until, self.train.total_steps)
        while step < until:
            current = self.at_step(step)
            stretch_end = min(until, self.next_change_step(step))
            step += current.next_rollout_length(step) * self.train.envs
            step += round_up(max(0, stretch_end - step), current.agent.rollout_length * self.train.envs)
        return min(step, self.train.total_steps)

    def next_rollout_length(self, step: int) -> int:
        """Return how many steps each environment takes in the rollout that starts at `step`.

        If the remaining steps do not divide into whole rollouts, the short one goes first. SB3 has no short ones.
        """
        full_length = self.agent.rollout_length
        if self.sb3:
            return full_length
        steps_left_per_env = (self.train.total_steps - step) // self.train.envs
        return steps_left_per_env % full_length or full_length

    def env_config(self, code: UserCode, *, scoring: bool = False) -> EnvConfig:
        """Return how to build the environment to train on, or the one to score on.

        Scenarios with `use: training` get a share of the first one's episodes, and those with `use: validation` a share
        of the second's. Those with `use: test` are in neither.
        """
        env = self.scoring_env() if scoring else self.env
        purpose: Literal["scoring", "training"] = "scoring" if scoring else "training"
        scenario_use = "validation" if scoring else "training"
        mixed_in = [name for name, scenario in self.scenarios.items() if scenario.use == scenario_use]
        needs_original_return = ORIGINAL_RETURN in (*self.evaluate.objectives, *self.require)
        original_return: Literal["always", "if wrapped"] = "always" if needs_original_return else "if wrapped"
        return EnvConfig(
            code=code,
            env=ConstructorCall(env.id, env.args),
            max_episode_steps=env.max_episode_steps,
            wrappers=tuple(ConstructorCall(wrapper.id, wrapper.args) for wrapper in env.wrappers),
            action_mask=env.action_mask,
            metrics=self.info_metrics if scoring else (),
            atari=purpose if env.atari else None,
            other_variants=tuple(self.in_scenario(name).env_config(code, scoring=scoring) for name in mixed_in),
            original_return=original_return if scoring else None,
            reset_options=env.reset_options,
            isolate=env.isolate,
            cases=env.cases,
            validation_episodes=self.evaluate.episodes,
            vector=env.vector,
            step_metrics=() if scoring else self.steering_metrics,
            weights=self.reward_weights if scoring and self.evaluate.has_several_objectives else {},
        )

    def in_scenario(self, name: str) -> Self:
        """Return these settings with the named scenario's conditions built into `env`, and no other scenarios."""
        if name == NOMINAL:
            return self.model_copy(update={"scenarios": {}})

        scenario = self.scenarios[name]
        added_wrappers = scenario.wrappers(masked=self.env.action_mask is not False)
        env = self.env.model_copy(
            update={"args": self.env.args | scenario.env_args, "wrappers": self.env.wrappers + added_wrappers}
        )

        task_overrides = dict(self.evaluate.env)
        if "wrappers" in task_overrides:
            added = [wrapper.model_dump() for wrapper in added_wrappers]
            task_overrides["wrappers"] = [*task_overrides["wrappers"], *added]
        evaluate = self.evaluate.model_copy(
            update={"env_args": self.evaluate.env_args | scenario.env_args, "env": task_overrides}
        )
        return self.model_copy(update={"env": env, "evaluate": evaluate, "scenarios": {}})

    def for_objective_function(self) -> Self:
        """Return these settings without `evaluate.env`, so the user's scoring function gets the task as trained on."""
        return self.model_copy(update={"evaluate": self.evaluate.model_copy(update={"env": {}})})

    def scoring_env(self) -> EnvSettings:
        """Return the `env` section that a policy is scored with, once the overrides in `evaluate` are applied.

        Frame stacking and normalization are left out, because the policy does those itself.
        """
        kept_keys = (*TASK_KEYS, "atari", "action_mask", "isolate", "cases")
        task = {key: getattr(self.env, key) for key in kept_keys} | self.evaluate.env
        if "id" not in self.evaluate.env:  # The same environment keeps the arguments and options that are not given.
            task["args"] = self.env.args | task["args"]
            task["reset_options"] = self.env.reset_options | task["reset_options"]
        elif self.evaluate.env["id"] != self.env.id:
            task["vector"] = self.evaluate.env.get("vector")
        task["args"] = task["args"] | self.evaluate.env_args
        task["max_episode_steps"] = self.evaluate.max_episode_steps or task["max_episode_steps"]
        return EnvSettings(**task)

    def to_dict(self, *, only_given: bool = False) -> dict[str, Any]:
        """Return the settings as a file would hold them: all of them, or with `only_given` those that were written."""
        left_to_sb3 = PolicySettings.model_fields.keys() - self._explicit_policy_keys if self.sb3 else set()
        data = self.model_dump(warnings=False, exclude={"policy": left_to_sb3}, exclude_unset=only_given)
        return dict(to_plain_data(data))

    def to_minimal_dict(self) -> dict[str, Any]:
        """Return the shortest file that gives these settings.

        A default may follow from other values, so each written setting is taken out in turn, to see if it is needed.
        """
        complete = self.to_dict()
        minimal = self.to_dict(only_given=True)
        for path in _optional_written_paths(self):
            section = get_at(minimal, path[:-1]) or {}
            if path[-1] in section:
                value = section.pop(path[-1])
                if not self._expands_to(minimal, complete):
                    section[path[-1]] = value
        return {key: value for key, value in minimal.items() if value != {}}

    def _expands_to(self, data: dict[str, Any], complete: dict[str, Any]) -> bool:
        """Return whether `data` is valid, and gives the `complete` settings once its defaults are filled in."""
        try:
            return self.model_validate(data).to_dict() == complete
        except ValidationError:
            return False


def _declare_reward_components(data: dict[str, Any]) -> None:
    """Add to unchecked settings a metric for each component of a vector reward that an objective or a limit names."""
    objective = get_at(data, ("evaluate", "objective"))
    required = [name for name, _ in child_items(data.get("require"))]
    named = [*(objective if isinstance(objective, list | tuple) else [objective]), *required]
    components = dict.fromkeys(filter(is_component_name, named), "sum")
    declared = data.get("metrics") or {}
    if components and isinstance(declared, dict):
        data["metrics"] = components | declared


def _unknown_algorithm_error(name: str) -> ValidationError:
    """Return the error for an unknown algorithm. It is pydantic's own type, so that it can point to `algorithm`."""
    suggestion = suggest_name(name, [AUTO, *ALGORITHMS])
    advice = f"{suggestion} One of SB3's is written {SB3_PREFIX}PPO, and your own file.py:Class."
    if name == AUTO:
        advice = "Write `agent: auto` by itself: it cannot be an option of a choice, or a change."
    error = InputError(f"cannot be {name!r}.", kind="unknown_algorithm", advice=advice)
    details: Any = {"type": "value_error", "loc": ("algorithm",), "input": name, "ctx": {"error": error}}
    return ValidationError.from_exception_data("agent", [details])


def _optional_written_paths(section: Section, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the key path of each setting that has a default but was given a value, in nested sections too."""
    fields = type(section).model_fields
    for key in sorted(section.model_fields_set & fields.keys()):
        value = getattr(section, key)
        if isinstance(value, Section):
            yield from _optional_written_paths(value, (*path, key))
            continue
        for item_key, item in child_items(list(value) if isinstance(value, tuple) else value):
            if isinstance(item, Section):
                yield from _optional_written_paths(item, (*path, key, item_key))
        if not fields[key].is_required():
            yield (*path, key)
