"""Comparing methods: reading anyone's results, testing them over seeds, and saying what they show."""
