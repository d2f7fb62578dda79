"""The search pipeline and its stages. Start at pipeline.py."""
