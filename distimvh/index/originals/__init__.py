"""The sources behind an index's rows, and the proof that they still hold what was indexed."""
