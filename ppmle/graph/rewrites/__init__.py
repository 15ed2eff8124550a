"""Rewrites that make a graph more accurate or shorter."""
