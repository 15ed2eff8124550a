"""Problems in which latent variables are integrated out."""
