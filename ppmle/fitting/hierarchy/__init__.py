"""Fits in which latent variables are integrated out."""

from ppmle.fitting.hierarchy.reml import require_comparable, require_same_fixed_effects

__all__ = ["require_comparable", "require_same_fixed_effects"]
