"""Fits a distribution to one column of data, and ranks several."""
