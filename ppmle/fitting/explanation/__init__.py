"""Turns a solution's troubles into a status and findings, in the user's own names."""
