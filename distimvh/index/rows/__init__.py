"""Which rows are eligible for a search, and the ids, items and columns of rows."""
