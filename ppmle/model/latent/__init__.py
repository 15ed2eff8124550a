"""Finds the latent variables of a model, and gives them coordinates fit for integration."""
