"""Collects the distinct maxima that searches reach, and picks the best that is not a spike."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import JUST_INSIDE, Box
from ppmle.optimize.budget import Budget
from ppmle.optimize.diagnosis.bounds import off_idle_bounds
from ppmle.optimize.diagnosis.examine import examine
from ppmle.optimize.diagnosis.unbounded import is_unbounded, spike_ahead
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.search import Ascent, maximize, noise_at
from ppmle.optimize.multistart.screening import Screening
from ppmle.optimize.objective import Objective
from ppmle.optimize.solution import Peak, SearchFailed, Solution, Undiagnosed
from ppmle.tolerances import NEGLIGIBLE_LOGLIK, SEARCH_ERROR_LOGLIK, TIED_LOGLIK

# A maximum that rests on fewer rows than this, and is very narrow, fits a coincidence.
_FEWEST_ROWS = 5.0
SPURIOUS = "a narrow spike on a few observations"
_SAME_PLACE = 0.3  # Equally high points are one maximum within this many standard errors.


class Maxima:
    """Begins with the outcome of the first search, unless that failed or has no finite maximum."""

    def __init__(
        self,
        objective: Objective,
        first: Solution | SearchFailed | None,
        budget: Budget | None = None,
    ) -> None:
        self._budget = budget or Budget(objective.settings)
        self.objective, self.likelihood, self.box = objective, objective.likelihood, objective.box
        # Only a scale makes a spike, and no variance component: that leaves other variation.
        self._can_collapse = self.box.bounded.copy()
        for where in [*objective.weights_and_gaps, *(v.where for v in objective.variances)]:
            self._can_collapse[where] = False
        # Each maximum in the order of discovery, and how many starts reached it.
        self.counts: dict[Solution, int] = {}
        if isinstance(first, Solution) and np.isfinite(first.loglik):
            self.counts[first] = 1
        self._spikes: set[Solution] = set()
        # End points that could have won, but that no diagnosis explains.
        self.unexplained: list[Ascent] = []
        # The heights of the irregular end points that have been diagnosed, and what each came to.
        self._diagnosed: list[tuple[float, Solution | SearchFailed]] = []
        self._undiagnosed = [first] if isinstance(first, Undiagnosed) else []

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def highest(self) -> Solution:
        return max(self.counts, key=lambda solution: solution.loglik)

    @property
    def best(self) -> Solution:
        """The highest but for spikes; of equals the earliest, which came from the user's start."""
        found = self.counts
        self._spikes = {high for high in found if any(self._is_spike(high, s) for s in found)}
        sound = [solution for solution in found if solution not in self._spikes] or list(found)
        top = max(solution.loglik for solution in sound)
        # Measuring the noise takes passes over the rows, which the highest itself does not need.
        return next(s for s in sound if s.loglik == top or top - s.loglik < self._tie(s))

    @property
    def _to_beat(self) -> float:
        return self.highest.loglik if self.counts else -np.inf

    def screening(self) -> Screening:
        return Screening(self.likelihood, self.box, self._to_beat, self.objective.settings.on_step)

    def require_none_undiagnosed(self) -> None:
        """The budget must not make a lower maximum pass for the highest."""
        for end in self._undiagnosed:
            if end.loglik > self.best.loglik + NEGLIGIBLE_LOGLIK:
                raise end

    def listed(self) -> Solution:
        """The best solution, with all the maxima as its peaks."""
        best = self.best
        peaks = (
            Peak(s.limit, s.loglik, self.counts[s], SPURIOUS if s in self._spikes else "")
            for s in sorted(self.counts, key=lambda s: (s is not best, -s.loglik))
        )
        return replace(best, peaks=tuple(peaks))

    def admit(self, ascent: Ascent, count: int = 1, within: float = -NEGLIGIBLE_LOGLIK) -> None:
        """Finish and record a search, which stands for ``count`` starts.

        An irregular end point is worth its long diagnosis only ``within`` this of the best.
        """
        x, box = ascent.point, self.box
        if self.tally(x, ascent.value, count):
            return
        if ascent.value < self._to_beat - within and not is_maximum(off_idle_bounds(ascent)):
            return
        if is_maximum(ascent):
            # A search would step off a bound first, and could land on another hill.
            solution = self._finished(ascent, box.holding(box.touching(x), x))
        elif is_unbounded(ascent):
            return
        else:
            solution = self._outcome_of_ridge(ascent)
        if isinstance(solution, Undiagnosed):
            self._undiagnosed.append(solution)
        if isinstance(solution, SearchFailed):
            self.unexplained.append(ascent)
            return
        if np.isfinite(solution.loglik) and not self.tally(solution.point, solution.loglik, count):
            self.counts[solution] = count

    def _finished(self, ascent: Ascent, box: Box) -> Solution | SearchFailed:
        further = maximize(self.likelihood, ascent.point, box, self.objective.settings, spike_ahead)
        further = replace(further, box=self.box, path=ascent.path + further.path[1:])
        return examine(further, self.objective.settings, self._budget)

    def _outcome_of_ridge(self, ascent: Ascent) -> Solution | SearchFailed:
        """Many searches can end on one level ridge that leads on. It is followed only once."""
        for height, outcome in self._diagnosed:
            if abs(height - ascent.value) < SEARCH_ERROR_LOGLIK:
                return outcome
        self._diagnosed.append((ascent.value, outcome := self._finished(ascent, self.box)))
        return outcome

    def tally(self, x: Vector, value: float, count: int) -> bool:
        """Add to the tally of the known maximum that this is, if it is one."""
        for known in self.counts:
            if self.is_at(known, x, value):
                self.counts[known] += count
                return True
        return False

    def is_at(self, known: Solution, x: Vector, value: float) -> bool:
        if not abs(known.loglik - value) < self._tie(known):
            return False
        se, inward = known.se, np.abs(self.box.centre - known.point)
        apart = np.abs(x - known.point) > np.where(se > 0, _SAME_PLACE * se, JUST_INSIDE * inward)
        return bool(known.flat.size or known.nonsmooth.size or not apart.any())

    def _tie(self, solution: Solution) -> float:
        noise = noise_at(self.likelihood, solution.point, self.box)
        return max(TIED_LOGLIK if solution.flat.size else SEARCH_ERROR_LOGLIK, 10 * noise)

    @np.errstate(all="ignore")
    def _is_spike(self, high: Solution, other: Solution) -> bool:
        """Whether a higher maximum holds less likelihood than another, and rests on few rows."""
        is_higher = high.loglik > other.loglik + SEARCH_ERROR_LOGLIK
        if not (is_higher and high.is_regular and other.is_regular):
            return False
        wide, narrow = (np.log(found.point - self.box.lower) for found in (other, high))
        shrunk = self._can_collapse & (wide - narrow > 1)
        if not shrunk.any() or self._log_mass(high) > self._log_mass(other) + 2:
            return False
        try:
            sizes, squares = np.sum(self.likelihood.map_blocks(_score_sums, high.point, shrunk), 0)
        except ModelError:
            return False
        return bool((sizes**2 / squares < _FEWEST_ROWS).any())

    def _log_mass(self, solution: Solution) -> float:
        cov_factor = solution.cov_factor / self.box.slopes(solution.point)[0][:, None]
        return solution.loglik + float(np.linalg.slogdet(cov_factor[self.box.free])[1])


def _score_sums(likelihood: Likelihood, x: Vector, which: Mask) -> Matrix:
    scores = np.abs(likelihood.scores(x)[:, which])
    return np.array([scores.sum(axis=0), (scores**2).sum(axis=0)])
