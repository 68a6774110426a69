"""`steeple ui`: server-rendered pages over the Python API."""
