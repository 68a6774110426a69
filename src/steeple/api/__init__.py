"""The public functions, by subject. The commands are these, with their results printed."""
