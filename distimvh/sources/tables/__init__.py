"""Item tables and labels."""
