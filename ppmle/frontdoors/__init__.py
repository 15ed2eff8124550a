"""One-line ways in, each of which builds a PyMC model and fits it."""
