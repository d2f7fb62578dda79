"""Work over a whole index: one map and reduce, and then a short file for each job."""
