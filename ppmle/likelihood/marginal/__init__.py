"""The likelihood with latent variables integrated out."""
