"""Problems whose discrete latents are summed out."""
