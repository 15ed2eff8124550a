"""Wald and profile likelihood intervals, and profile curves and regions."""
