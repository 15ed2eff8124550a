"""One finding for each vector of coefficients, in the place of a finding for each element."""

from ppmle.posterior.vectors.result import VectorShrinkage
from ppmle.posterior.vectors.shrinkage import FEWEST_ELEMENTS, shrunk_vectors

__all__ = ["FEWEST_ELEMENTS", "VectorShrinkage", "shrunk_vectors"]
