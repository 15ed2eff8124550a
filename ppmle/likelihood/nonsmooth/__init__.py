"""Likelihoods that have kinks, steps or support boundaries."""
