"""One quantity's posterior along a family of priors."""

from ppmle.posterior.sweep.sweep import Sweep, prior_sweep, scale_sweep

__all__ = ["Sweep", "prior_sweep", "scale_sweep"]
