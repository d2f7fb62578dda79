"""How inverted lists are stored. `list_storage.py` is the way in for every write."""
