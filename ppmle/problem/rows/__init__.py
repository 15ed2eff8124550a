"""The rows of a problem: where they are held, and their weights and groups."""
