# The twelve parameters of paper.yaml, with trainings that are too short to land. Each command writes a page with one
# of the paper's two best-so-far plots.
#   steeple tune small.yaml --method random --method tpe --method pso --method race --set search.population=4
#   steeple tune small.yaml --only all --only agent,env --only policy
env:
  id: steeple.tasks:PixelLander
  args:
    view: {choose: [40, 44], default: 40}
  frame_stack: 4
  normalize: rewards
agent:
  algorithm: ppo
  n_steps: 64
  batch_size: 128
  gamma: {tune: [0.4, 0.99]}
  gae_lambda: {tune: [0.9, 0.95]}
  learning_rate: {tune: [3.5e-4, 3.5e-3], log: true}
  n_epochs: {tune: [1, 3], default: 2}
  ent_coef: {tune: [0.001, 0.1], log: true}
  clip_range: {tune: [0.01, 0.3]}
policy:
  frame_differences: 16
  cnn_pooling: true
  cnn_features: 128
  activation: {choose: [tanh, relu]}
  layers: {tune: [1, 2]}
  width: {choose: [64, 128]}
  value_layers: {tune: [2, 3], default: 2}
  value_width: {choose: [64, 128], default: 64}
train: {steps: 16_384, envs: 8}
evaluate: {episodes: 8, every: 4096, curve_episodes: 4}
metrics: {landed: last}
search: {method: tpe, budget: 8, startup_trials: 4, confirm_seeds: 2}
