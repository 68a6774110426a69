# Fits the model to one participant. recover.py writes the data, which are simulated, and runs this for each.
# For your own, give a CSV file with the columns participant, fixations and correct.
env:
  id: model.py:VisualSearch
  args:
    acuity: {tune: [1.0, 2.6], log: true}
    error_cost: {tune: [10, 80], log: true}
agent: {n_steps: 64, batch_size: 256, n_epochs: 4, gamma: 1, gae_lambda: 0.7, learning_rate: lin_0.01, ent_coef: 0.01}
policy: {width: 16}
train: {steps: 24_576, envs: 16}
evaluate:
  objective: model.py:misfit
  objective_args: {data: simulated.csv, participant: sim1}
  direction: minimize
  episodes: 1000
  every: 24_576
search: {method: tpe, budget: 30, prune: false, confirm_seeds: 2}
