"""Profile likelihoods: their curves, regions and intervals."""
