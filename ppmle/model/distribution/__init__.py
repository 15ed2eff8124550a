"""Questions about one PyMC distribution, whether it is a response's or a prior."""
