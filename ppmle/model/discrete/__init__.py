"""Discrete latents: their blocks, their states, and sums over those as graphs."""
