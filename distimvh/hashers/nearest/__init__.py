"""Training `nearest`."""
