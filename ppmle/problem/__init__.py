"""What is to be maximised: options, restrictions, weights, penalty and latent structure."""
