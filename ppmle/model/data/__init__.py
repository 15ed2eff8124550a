"""A model's data: copied, checked, and recognised again."""
