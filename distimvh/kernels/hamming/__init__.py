"""Searching codes that share one Hamming space."""
