# Lands from the pixels of the whole screen. docs/pixel-lander.md has the scores and the time.
#   steeple train land.yaml
seed: 1
env:
  id: steeple.tasks:PixelLander
  args: {view: 48}
  frame_stack: 4
  normalize: rewards
agent:
  algorithm: ppo
  n_steps: 256
  batch_size: 256
  n_epochs: 3
  learning_rate: lin_7e-4
  gamma: 0.96
  gae_lambda: 0.93
  ent_coef: 0.003
policy:
  frame_differences: 16
  cnn_pooling: true
  cnn_features: 256
  layers: 1
  width: 128
  activation: relu
  log_std_init: -0.5
train: {steps: 1_600_000, envs: 16, seeds: 3}
evaluate: {episodes: 300, curve_episodes: 16}
metrics: {landed: last}
