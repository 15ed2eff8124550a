"""A problem's likelihood times some of its priors, for the search of a posterior's mode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppmle.arrays import Mask, Vector
from ppmle.likelihood.nonsmooth import GraphNonsmoothSet
from ppmle.likelihood.protocol import Likelihood, NonsmoothSet
from ppmle.likelihood.terms import TermLikelihood, term_likelihood
from ppmle.likelihood.total import Total
from ppmle.likelihood.vector_function import Stacked, VectorFunction
from ppmle.model.space import Space
from ppmle.model.terms import Term
from ppmle.problem.problem import Problem

type PriorDensity = TermLikelihood


def prior_densities(problem: Problem, terms: Sequence[Term], space: Space) -> list[PriorDensity]:
    """``space`` is the problem's, with values for whatever else the priors depend on."""
    return [term_likelihood(term, space, problem.box.centre) for term in terms]


class LogPosterior(Total):
    """A likelihood and some priors, with no Jacobian. It is nonsmooth wherever either is."""

    def __init__(self, problem: Problem, priors: Sequence[PriorDensity]) -> None:
        super().__init__([problem.likelihood, *priors])
        self._priors, self._anchor = priors, problem.box.centre

    @cached_property
    def nonsmooth_priors(self) -> NonsmoothSet:
        return GraphNonsmoothSet(self._priors, self._anchor)

    @property
    def nonsmooth(self) -> NonsmoothSet:
        return _JointNonsmoothSet(self.parts[0], self.nonsmooth_priors)


@dataclass(frozen=True, eq=False)
class _JointNonsmoothSet:
    """Priors add support boundaries and kinks, but only the likelihood has steps."""

    likelihood: Likelihood
    priors: NonsmoothSet

    def _stacked(self, margins: Callable[[NonsmoothSet], VectorFunction | None]) -> Stacked | None:
        sets = filter(None, [self.likelihood.nonsmooth, self.priors])
        return Stacked(parts) if (parts := list(filter(None, map(margins, sets)))) else None

    def smoothed(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        own = self.likelihood.nonsmooth
        is_smooth = own is None or (own.boundaries is None and own.kinks is None)
        smooth = own.smoothed(x, width, frozen=frozen) if own and not is_smooth else self.likelihood
        return Total([smooth, self.priors.smoothed(x, width, frozen=frozen)])

    @property
    def boundaries(self) -> VectorFunction | None:
        return self._stacked(lambda each: each.boundaries)

    @property
    def kinks(self) -> VectorFunction | None:
        return self._stacked(lambda each: each.kinks)

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        return self.likelihood.nonsmooth.thresholds(x) if self.likelihood.nonsmooth else {}

    @property
    def stepwise(self) -> Mask:
        own = self.likelihood.nonsmooth
        return own.stepwise if own else np.zeros(self.likelihood.size, dtype=bool)
