"""The public names, by topic."""
