"""Looking after an index's files without changing its answers."""
