"""Twin delayed DDPG (Fujimoto et al., arXiv:1802.09477), and DDPG as a setting of it."""
