"""Variables that a likelihood integrates out: their ``interface``, and random effects behind it."""
