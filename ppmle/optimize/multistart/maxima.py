"""Collects the distinct maxima that searches reach, and picks the best that is not a spike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.diagnosis.examine import examine
from ppmle.optimize.diagnosis.unbounded import is_unbounded
from ppmle.optimize.local.certificate import is_maximum, noise_at
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Objective
from ppmle.optimize.solution import Peak, SearchFailed, Solution
from ppmle.tolerances import (
    NEGLIGIBLE_LOGLIK,
    SEARCH_ERROR_LOGLIK,
    TIED_LOGLIK,
)

# A maximum that rests on fewer rows than this, and is very narrow, fits a coincidence.
_FEWEST_ROWS = 5.0
SPURIOUS = "a narrow spike on a few observations"
# Equally high points are one maximum within this many standard errors; or, on a bound, within
# this share of the way to the box's centre.
_SAME_PLACE, _SAME_BOUND = 0.3, 1e-12


@dataclass
class _Candidate:
    solution: Solution
    count: int = 1
    remark: str = ""


class Maxima:
    """Begins with the outcome of the first search, unless that failed or has no finite maximum."""

    def __init__(self, objective: Objective, first: Solution | SearchFailed | None) -> None:
        self.objective, self.likelihood, self.box = objective, objective.likelihood, objective.box
        # A variance component leaves other variation as it shrinks, so it makes no spike.
        self._can_collapse = self.box.bounded.copy()
        for variance in objective.variances:
            self._can_collapse[variance.where] = False
        self._found: list[_Candidate] = []
        if isinstance(first, Solution) and np.isfinite(first.loglik):
            self._found.append(_Candidate(first))
        # End points that could have won, but that no diagnosis explains.
        self.unexplained: list[Ascent] = []

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[tuple[Solution, int]]:
        """Each maximum in the order of discovery, and how many starts reached it."""
        return ((candidate.solution, candidate.count) for candidate in self._found)

    @property
    def highest(self) -> Solution:
        return max((candidate.solution for candidate in self._found), key=lambda s: s.loglik)

    @property
    def best(self) -> Solution:
        return self._best().solution

    def listed(self) -> Solution:
        """The best solution, with all the maxima as its peaks."""
        best = self._best()
        found = sorted(self._found, key=lambda c: (c is not best, -c.solution.loglik))
        peaks = tuple(Peak(c.solution.limit, c.solution.loglik, c.count, c.remark) for c in found)
        return replace(best.solution, peaks=peaks)

    def admit(self, ascent: Ascent, count: int = 1, within: float = -NEGLIGIBLE_LOGLIK) -> None:
        """Finish and record a search, which stands for ``count`` starts.

        An irregular end point is worth its long diagnosis only ``within`` this of the best.
        """
        x, box = ascent.point, self.box
        if self.tally(x, ascent.value, count):
            return
        if is_maximum(self.likelihood, ascent, box):
            # A search would step off a bound first, and could land on another hill.
            box = box.fixing(box.touching(x), x[box.touching(x)])
        else:
            to_beat = self.highest.loglik if self._found else -np.inf
            if ascent.value < to_beat - within or is_unbounded(self.likelihood, ascent, box):
                return
        further = maximize(self.likelihood, x, box, self.objective.settings)
        solution = examine(self.objective, replace(further, path=ascent.path + further.path[1:]))
        if isinstance(solution, SearchFailed):
            self.unexplained.append(ascent)
            return
        if np.isfinite(solution.loglik) and not self.tally(solution.point, solution.loglik, count):
            self._found.append(_Candidate(solution, count))

    def tally(self, x: Vector, value: float, count: int) -> bool:
        """Add to the tally of the known maximum that this is, if it is one."""
        for candidate in self._found:
            if self.is_at(candidate.solution, x, value):
                candidate.count += count
                return True
        return False

    def is_at(self, known: Solution, x: Vector, value: float) -> bool:
        if not abs(known.loglik - value) < self._tie(known):
            return False
        se, inward = known.se, np.abs(self.box.centre - known.point)
        apart = np.abs(x - known.point) > np.where(se > 0, _SAME_PLACE * se, _SAME_BOUND * inward)
        return bool(known.flat.size or known.rough.size or not apart.any())

    def _tie(self, solution: Solution) -> float:
        return max(
            TIED_LOGLIK if solution.flat.size else SEARCH_ERROR_LOGLIK,
            10 * noise_at(self.likelihood, solution.point, self.box),
        )

    def _best(self) -> _Candidate:
        """The highest, but of equals the earliest, which is the one from the user's start."""
        found = self._found
        for candidate in found:
            if any(self._is_spike(candidate.solution, other.solution) for other in found):
                candidate.remark = SPURIOUS
        sound = [candidate for candidate in found if not candidate.remark] or found
        top = max(candidate.solution.loglik for candidate in sound)
        # Measuring the noise takes passes over the rows, which the highest itself does not need.
        return next(
            c for c in sound if not (gap := top - c.solution.loglik) or gap < self._tie(c.solution)
        )

    @np.errstate(all="ignore")
    def _is_spike(self, high: Solution, other: Solution) -> bool:
        """Whether a higher maximum holds less likelihood than another, and rests on few rows."""
        is_higher = high.loglik > other.loglik + SEARCH_ERROR_LOGLIK
        if not (is_higher and high.is_regular and other.is_regular):
            return False
        shrunk = self._can_collapse & (self._log_distance(other) - self._log_distance(high) > 1)
        if not shrunk.any() or self._log_mass(high) > self._log_mass(other) + 2:
            return False
        try:
            sizes, squares = np.sum(self.likelihood.map_blocks(_score_sums, high.point, shrunk), 0)
        except ModelError:
            return False
        return bool((sizes**2 / squares < _FEWEST_ROWS).any())

    def _log_distance(self, solution: Solution) -> Vector:
        return np.log(solution.point - self.box.lower)

    def _log_mass(self, solution: Solution) -> float:
        cov_factor = solution.root / self.box.slopes(solution.point)[0][:, None]
        return solution.loglik + float(np.linalg.slogdet(cov_factor[self.box.free])[1])


def _score_sums(likelihood: Likelihood, x: Vector, which: Mask) -> Matrix:
    scores = np.abs(likelihood.scores(x)[:, which])
    return np.array([scores.sum(axis=0), (scores**2).sum(axis=0)])
