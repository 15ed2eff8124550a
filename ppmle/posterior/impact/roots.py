"""The signed root of the likelihood ratio at values of the table's rows, within a budget."""

from contextlib import suppress
from functools import cache

import numpy as np

from ppmle.errors import ModelError
from ppmle.fitting.quantities.estimates import estimates
from ppmle.fitting.quantities.selection import Selection
from ppmle.optimize.profile import Profile, Target
from ppmle.optimize.solution import HigherPoint, SearchFailed
from ppmle.posterior.priors.baseline import Baseline

# All the searches together get this much work, in rows evaluated. One takes about so many
# evaluations, and calls that cost as much as so many rows.
_MOST_WORK, _EVALUATIONS, _CALLS = 4e8, 30, 1e5
_FEWEST_SEARCHES = 12


class SignedRoots:
    """``lifted`` is the fit's own baseline, and ``cost`` that of one of its evaluations."""

    def __init__(self, chosen: Selection, lifted: Baseline | None, cost: float) -> None:
        self._chosen, self._lifted = chosen, lifted
        self._left = max(_MOST_WORK / (_EVALUATIONS * cost + _CALLS), _FEWEST_SEARCHES)
        self.ran_out = False
        self._profile, self.at = cache(self._profile_of), cache(self._at)

    def _at(self, row: int, value: float) -> float:
        """NaN if it is undefined, or could not be found."""
        if self._left < 1:
            self.ran_out = True
            return np.nan
        with suppress(HigherPoint, SearchFailed, ModelError), np.errstate(all="ignore"):
            if np.isfinite(value) and self._lifted and (found := self._profile(row)):
                self._left -= 1
                (profile, estimate), top = found, self._lifted.solution.loglik
                point = profile.at(np.array([value]))
                depth = np.sqrt(2 * max(top - point.loglik, 0)) if point.is_certain else np.nan
                return float(np.sign(value - estimate) * depth) if depth < np.inf else np.nan
        return np.nan

    def _profile_of(self, row: int) -> tuple[Profile, float] | None:
        assert self._lifted is not None
        element, fit = self._chosen.elements[row], self._chosen.fit
        problem, solution = self._lifted.problem, self._lifted.solution
        if element.is_random or element.whole is None:
            return None
        function, found = element.function, element.estimates
        if solution is not fit.solution or fit.covariance:
            found = estimates(function, problem, solution, None)
        [estimate], [se] = found.value, found.se
        if np.isnan(estimate) or se == 0:
            return None
        target = Target(element.label, function, estimate, se, -np.inf, np.inf)
        return Profile(problem.objective, solution, [target]), estimate
