"""Looks for other maxima."""
