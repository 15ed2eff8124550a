"""Searches under equality and inequality constraints."""
