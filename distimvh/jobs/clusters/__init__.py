"""`cluster` and `sample`: k-means, communities, and the stages that turn their members into a table."""
