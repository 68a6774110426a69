"""Handing jobs to warm workers, and recording what comes back."""
