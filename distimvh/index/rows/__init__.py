"""Which rows count, and their ids, items and columns."""
