"""Showing work and results to people: on the terminal and as an HTML page."""
