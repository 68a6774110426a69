"""Advantage actor-critic (Mnih et al., arXiv:1602.01783), with synchronous updates."""
