"""Deep Q-networks (Mnih et al., Nature 518, 2015)."""
