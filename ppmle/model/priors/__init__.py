"""A model's priors: their densities, words, draws and widths, and others in their place."""

from ppmle.model.priors.declared import DeclaredPriors
from ppmle.model.priors.given import is_prior
from ppmle.model.priors.terms import hyperparameters, prior_terms, variables_in

__all__ = ["DeclaredPriors", "hyperparameters", "is_prior", "prior_terms", "variables_in"]
