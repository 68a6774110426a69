# The search of the AgentForge paper, at full scale: 12 parameters, 400 trials of 5 million steps. It needs a cluster
# or many days. small.yaml is the same search in small.
#   steeple tune paper.yaml --method random --method tpe --method pso --set search.population=20
#   steeple tune paper.yaml --only all --only agent,env --only policy
seed: 123
env:
  id: steeple.tasks:PixelLander
  args:
    view: {tune: [40, 92], default: 92}
  frame_stack: 4
  normalize: rewards
agent:
  algorithm: ppo
  n_steps: 1024
  batch_size: 256
  # Where these are not searched, they keep SB3's defaults, as in the paper.
  gamma: {tune: [0.4, 0.8]}
  gae_lambda: {tune: [0.9, 0.95]}
  learning_rate: {tune: [3.5e-4, 3.5e-3]}
  n_epochs: {tune: [3, 10]}
  ent_coef: {tune: [0.01, 0.1]}
  clip_range: {tune: [0.01, 0.3]}
policy:
  activation: {choose: [tanh, relu]}
  layers: {tune: [1, 4]}
  width: {tune: [64, 128]}
  value_layers: {tune: [2, 4]}
  value_width: {tune: [64, 128]}
train: {steps: 5_000_000, envs: 10}
evaluate: {episodes: 300, every: 102_400, keep: best, save_videos: true}
metrics: {landed: last}
search:
  method: tpe
  trials: 400
  startup_trials: 50
  warmup_evaluations: 48
  ei_candidates: 80
