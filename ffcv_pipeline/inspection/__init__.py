"""Describing and verifying a file, with or without the classes of its custom fields."""
