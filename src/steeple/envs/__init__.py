"""Finding, building, checking and stepping the user's environment."""
