"""Plots in the manner of ArviZ. Matplotlib is imported only when one is drawn."""
