"""Gymnasium spaces as plain descriptions, and their values as arrays. Knows nothing of agents."""
