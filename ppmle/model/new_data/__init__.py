"""A model's graphs at new values of its data."""
