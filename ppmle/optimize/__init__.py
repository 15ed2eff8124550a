"""Searches on plain arrays. Nothing here knows of PyMC."""
