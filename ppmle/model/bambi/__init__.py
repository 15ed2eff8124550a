"""Reads a Bambi model."""
