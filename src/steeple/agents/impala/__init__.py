"""IMPALA: an actor-critic corrected by V-trace (Espeholt et al., arXiv:1802.01561)."""
