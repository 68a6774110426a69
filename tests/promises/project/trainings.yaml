policy: {width: 4}
train: {steps: 64, envs: 2}
evaluate: {episodes: 2, every: 64}
runtime: {workers: 1}
tasks:
  ppo:
    env: {id: gate.py:Gate, args: {rich: true}, action_mask: true, frame_stack: 2, normalize: true}
    agent: {algorithm: ppo, n_steps: 8}
    policy: {memory: gru, memory_size: 4, cnn_features: 2}
  dqn:
    env: gate.py:Gate
    agent: {algorithm: dqn, buffer_size: 128, learning_starts: 16, prioritized_replay: true}
  sac:
    env: {id: gate.py:Gate, args: {smooth: true}}
    agent: {algorithm: sac, buffer_size: 128, learning_starts: 16, batch_size: 8}
  td3:
    env: {id: gate.py:Gate, args: {smooth: true}}
    agent: {algorithm: td3, buffer_size: 128, learning_starts: 16, batch_size: 8}
