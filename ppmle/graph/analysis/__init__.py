"""Questions about a graph: dependence, linearity, sparsity, ranges and shapes."""
