"""Knows a likelihood that is a probability, and so can never pass 1."""

from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.protocol import Likelihood
from ppmle.model.distribution.structure import is_discrete


def is_probability(likelihood: Likelihood) -> bool:
    """Whether all of its data are known to be discrete."""
    return isinstance(likelihood, ModelLikelihood) and all(
        (distribution := part.term.distribution) is not None and is_discrete(distribution)
        for part in likelihood.parts
    )
