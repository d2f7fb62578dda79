"""Changing an index: one transaction, and the operations that use it."""
