"""Searching codes that are grouped by their nearest anchor."""
