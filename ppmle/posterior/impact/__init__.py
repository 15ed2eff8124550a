"""How far the priors moved each quantity from where the data alone put it."""
