"""Estimates and standard errors of the quantities that a user selects."""
