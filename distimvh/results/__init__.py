"""The results of searches, and their writers."""
