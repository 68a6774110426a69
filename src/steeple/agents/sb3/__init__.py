"""The settings of Stable-Baselines3's classes. They are read from the classes, which train themselves."""
