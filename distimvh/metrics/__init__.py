"""Tie-aware scores from histograms."""
