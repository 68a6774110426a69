"""Taking things out of the records: a run's experiment, policy and episodes, and the run itself, for other tools."""
