"""Iterative Multi-View Hashing. Equation numbers are those of its paper."""
