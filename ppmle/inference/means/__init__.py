"""Means by level, over a grid of the other predictors, and the differences between them."""
