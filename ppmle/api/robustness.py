"""Public names: robustness."""

from ppmle.inference.simulation import simulate

__all__ = ["simulate"]
