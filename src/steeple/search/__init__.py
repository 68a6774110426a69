"""Choosing what to train next."""
