"""The Likelihood protocol, and its implementations for a model that has been read."""
