# How far should the forager see, and how should it learn? Searches environment, agent and policy together.
env:
  id: forager.py:Forager
  args:
    view: {tune: [3, 9]}
    step_cost: {tune: [1e-3, 1e-1], log: true}

agent:
  learning_rate: {tune: [1e-4, 5e-3], log: true}
  gamma: {tune: [0.7, 0.99]}
  ent_coef: {tune: [1e-3, 1e-1], log: true}
  n_steps: 128
  batch_size: 128
  n_epochs: 5

policy:
  activation: {choose: [tanh, relu]}

train:
  steps: 60k

evaluate:
  env_args: {step_cost: 0.01}  # every trial is scored on the same reward

search:
  budget: 24
