"""Derivatives of a log density through its rows' linear predictors."""
