"""What an experiment leaves behind: records in SQL, artifacts in files."""
