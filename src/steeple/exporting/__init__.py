"""Taking things out of the records: a run's experiment, its episodes, and the run itself, for other tools."""
