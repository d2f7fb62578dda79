"""Faults that the tests and the campaign inject. A case raises unless it gets the clean answer or a clear error."""
