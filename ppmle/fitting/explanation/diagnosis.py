"""Finds the parameters' elements that a solution's troubled coordinates move."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from ppmle.arrays import Indices, Mask, axes
from ppmle.model.overwritten import overwritten
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What a finding is worded from. Masks are over the elements on the natural scale."""

    problem: Problem
    solution: Solution
    estimates: Estimates

    def elements(self, *troubles: Trouble) -> Mask:
        """Those that have any of these troubles."""
        own, which = self.problem.space.coordinate_of, self.solution.coordinates(*troubles)
        return np.where(own >= 0, np.isin(own, which), self.moved_by(which))

    @cached_property
    def overwritten(self) -> Mask:
        """Those that the model replaces before it uses them."""
        space, flat = self.problem.space, self.solution.flat
        is_alone = np.count_nonzero(flat, axis=0) == 1
        found = np.isin(space.coordinate_of, np.flatnonzero(flat[:, is_alone].any(axis=1)))
        found &= np.isnan(self.estimates.value)
        for name, where in space.layout.slices.items():
            if found[where].any():
                found[where] = overwritten(self.problem.declared, name, found[where])
        return found

    def moved_by(self, coordinates: Indices) -> Mask:
        x = self.solution.point
        return self._natural.jacobian(x, axes(x.size, coordinates)).any(axis=1)

    def labels(self, elements: Mask) -> tuple[str, ...]:
        return tuple(compress(self.problem.space.layout.labels, elements))

    def values(self, elements: Mask, verb: str) -> str:
        """Each label with the verb and its estimate, as in ``a = 1 and b = 2``."""
        pairs = zip(self.labels(elements), self.estimates.value[elements], strict=True)
        return listing(f"{label} {verb} {_signed(value)}" for label, value in pairs)

    @cached_property
    def _natural(self) -> NaturalValues:
        return NaturalValues(self.problem.space)


def _signed(value: float) -> str:
    return f"{value:+g}" if np.isinf(value) else f"{value:g}"
