"""Public names: hierarchy."""

from ppmle.fitting.hierarchy.table import latent_summary

__all__ = ["latent_summary"]
