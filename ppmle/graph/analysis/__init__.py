"""Questions about a graph: dependence, shapes, ranges and linearity."""
