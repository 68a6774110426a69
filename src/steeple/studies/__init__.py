"""Programs of runs with a fixed plan: checking, training on several seeds, confirming a winner."""
