"""What a model says of its responses: draws, probabilities, expectations, and new data."""
