"""Intervals, tests, prediction and resampling, for any likelihood."""
