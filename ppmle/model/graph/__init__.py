"""Rewrites PyTensor graphs for accuracy, and evaluates them with NumPy."""
