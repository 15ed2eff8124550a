"""Fits of data that lie in the partitions of a Dask DataFrame."""
