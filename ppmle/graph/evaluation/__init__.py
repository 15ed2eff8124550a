"""Evaluates graphs with NumPy, so that nothing is compiled."""
