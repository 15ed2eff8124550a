"""A model's priors, and what each does to the estimates."""
