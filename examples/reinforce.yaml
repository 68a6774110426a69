env: CartPole-v1
agent:
  algorithm: reinforce.py:Reinforce
  n_steps: 64
train:
  steps: 60k
