"""Public names: posterior."""

from ppmle.fitting.saving.loading import load
from ppmle.fitting.saving.storing import save
from ppmle.posterior.compare import compare_posterior
from ppmle.posterior.densities import prior_density
from ppmle.posterior.result import Comparison, Comparisons

__all__ = ["Comparison", "Comparisons", "compare_posterior", "load", "prior_density", "save"]
