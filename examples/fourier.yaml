env: Pendulum-v1
agent:
  algorithm: sac
  learning_rate: 1e-3
  batch_size: 64
policy:
  features: fourier.py:Fourier
  width: 64
train:
  steps: 10k
  callback: fourier.py:raise_gravity
