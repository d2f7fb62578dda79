"""Which rows count, and their ids, items, columns and vectors."""
