"""Fixed-size forms of operations whose output length depends on the data, and windows."""
