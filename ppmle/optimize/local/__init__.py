"""Local searches within a box, and the check of a maximum."""
