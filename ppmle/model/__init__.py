"""Reads a PyMC model: roles of variables, parameter space, labels, log-likelihood terms."""
