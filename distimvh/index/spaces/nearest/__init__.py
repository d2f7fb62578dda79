"""The space of `nearest`: codes stored by cell, searched to a stated recall."""
