"""Posteriors by importance sampling on the fit's own likelihood."""
