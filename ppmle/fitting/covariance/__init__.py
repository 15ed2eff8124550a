"""Covariances of the estimates, each from the observed information and the score's variance."""
