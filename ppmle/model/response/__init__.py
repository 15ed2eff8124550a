"""What a model says of its responses: draws, probabilities, and expectations."""
