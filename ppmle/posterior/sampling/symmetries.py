"""Copies of the maximum that fit the data in exactly the same way, as when labels swap."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.optimize.refit import is_relabelling
from ppmle.optimize.solution import Solution
from ppmle.posterior.sampling.target import Factor
from ppmle.problem.problem import Problem
from ppmle.tolerances import TIED_LOGLIK

MOST_COPIES = 24  # Those of a mixture of four components.
_APART = 0.2  # Points nearer than this many standard errors are one.
_MOST_LABELS = 8  # A longer axis is not tried for swaps.
_MOST_SIGNS = 30  # With more real coordinates, only whole variables are tried with the other sign.


@dataclass(frozen=True, eq=False)
class Copies:
    """The first is the maximum itself. Each has the cell of the points that are nearest to it."""

    points: list[Vector]
    informations: list[Matrix]

    def __len__(self) -> int:
        return len(self.points)

    def nearest(self, points: Matrix) -> Indices:
        pairs = zip(self.points, self.informations, strict=True)
        distances = [((points - x) @ info * (points - x)).sum(axis=1) for x, info in pairs]
        return np.argmin(np.abs(distances), axis=0)

    def cell(self, k: int) -> tuple[Factor, ...]:
        """The factors that confine a posterior to one copy."""
        confining = Factor(lambda points: np.where(self.nearest(points) == k, 0.0, -np.inf))
        return (confining,) if len(self) > 1 else ()


@np.errstate(all="ignore")
def copies_of(problem: Problem, solution: Solution) -> Copies:
    """Those that swaps and changes of sign give, or the fit's own search found.

    The search stops once it has more than ``MOST_COPIES``.
    """
    found, likelihood, objective = [solution.point], problem.likelihood, problem.objective
    if solution.flat.size or not np.isfinite(solution.limit).all():
        return Copies(found, [np.eye(solution.point.size)])
    top = likelihood.value(solution.point)

    def is_new_copy(x: Vector) -> bool:
        is_apart = all((np.abs(x - known) > _APART * solution.units).any() for known in found)
        is_tied = (
            is_apart and problem.box.contains(x) and abs(likelihood.value(x) - top) < TIED_LOGLIK
        )
        return is_tied and is_relabelling(objective, solution.point, x)

    for x in found:
        peaks = [peak.point for peak in solution.peaks] if x is solution.point else []
        for image in [*_images(problem, x), *peaks]:
            if len(found) <= MOST_COPIES and is_new_copy(image):
                found.append(image)
    if len(found) == 1:
        return Copies(found, [np.eye(solution.point.size)])
    return Copies(found, [np.nan_to_num(likelihood.expand(x).information) for x in found])


def _images(problem: Problem, x: Vector) -> Iterator[Vector]:
    space, is_real = problem.space, problem.box.unlimited
    may_be_hilly = problem.likelihood.may_have_several_maxima(x, is_real)
    if not (may_be_hilly or problem.is_mixture or problem.latents.names or x.size <= _MOST_SIGNS):
        return
    variables = [mask & is_real for mask in map(space.mask, space.slices) if (mask & is_real).any()]
    singles = list(np.diag(is_real)[is_real]) if is_real.sum() <= _MOST_SIGNS else []
    pairs = [a | b for a, b in combinations(variables, 2)] if may_be_hilly else []
    for flipped in {mask.tobytes(): mask for mask in [*variables, *pairs, *singles]}.values():
        yield np.where(flipped, -x, x)
    named = space.named(x)
    lengths = {n for array in named.values() for n in array.shape if 1 < n <= _MOST_LABELS}
    for length in sorted(lengths) if may_be_hilly or problem.is_mixture else ():
        for k in range(length - 1):
            order = np.r_[:k, k + 1, k, k + 2 : length]
            swapped = {
                name: array.take(order, array.shape.index(length))
                if length in array.shape
                else array
                for name, array in named.items()
            }
            natural = space.layout.join(swapped)
            yield space.coordinates(natural)
            # Two components may share one weight, which then turns into its complement.
            is_share = (space.limits[0] == 0) & (space.limits[1] == 1)
            if length == 2 and is_share.any():
                is_same = natural == space.layout.join(named)
                yield space.coordinates(np.where(is_share & is_same, 1 - natural, natural))
