"""Rewrites a model whose free variables are not what its likelihood is a function of."""
