format: 1
seed: 3
env:
  id: gate.py:Gate
  args:
    gain: {tune: [0.5, 2], log: true}
  normalize: true
agent:
  algorithm: ppo
  n_steps: 8
  learning_rate: {choose: [1e-3, 1e-2], default: 1e-3}
policy: {width: 4}
train: {steps: 64, envs: 2}
evaluate:
  episodes: 2
  every: 32
  env_args: {gain: 1}
search: {budget: 2, confirm_seeds: 2}
runtime: {workers: 1}
metrics: {crash: any}
scenarios:
  noisy: {observation_noise: 0.1}
ablate:
  changes:
    myopic: {agent.gamma: 0.5}
release:
  name: gate
  filter: gate.py:never_idle
  episodes: 20
  regression: false
  gates: {crash: "< 20%"}
  rollout:
    - {share: 50%, episodes: 30}
  monitor:
    rules:
      crash: {require: "< 50%", window: 10}
    catastrophic: crash
