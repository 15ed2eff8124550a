"""Refits to resampled or simulated data: the bootstrap, and studies at known true values."""
