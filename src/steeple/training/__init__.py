"""One run: collecting experience, learning from it, and scoring the result."""
