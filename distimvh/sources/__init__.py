"""Reading vectors, labels and item tables: one small reader per format, behind `base.Source`."""
