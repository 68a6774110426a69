"""Training with the real Stable-Baselines3. Importing any of these modules imports PyTorch."""
