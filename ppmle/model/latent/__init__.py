"""How latent variables enter a model, and coordinates in which they can be integrated out."""
