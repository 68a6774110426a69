"""Soft actor-critic with a learnt temperature (Haarnoja et al., arXiv:1812.05905)."""
