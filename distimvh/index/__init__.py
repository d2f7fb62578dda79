"""Building, searching and changing an index, and the task functions that workers run."""
