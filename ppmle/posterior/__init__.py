"""The comparison of a fit with a posterior."""
