"""A trained hash function as plain arrays, and the file that holds it."""
