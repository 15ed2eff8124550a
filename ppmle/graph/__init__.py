"""Analyses, rewrites and evaluates PyTensor graphs. Nothing here knows of a model."""
