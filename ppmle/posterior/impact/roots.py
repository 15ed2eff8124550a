"""The signed root of the likelihood ratio at values of the table's rows, within a budget."""

from contextlib import suppress
from functools import cache, cached_property

import numpy as np

from ppmle.errors import ModelError
from ppmle.fitting.quantities.estimates import estimates
from ppmle.fitting.quantities.selection import Selection
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.profile import Profile, Target
from ppmle.optimize.solution import HigherPoint, SearchFailed
from ppmle.posterior.priors.baseline import Baseline
from ppmle.problem.functions.quantity import Estimates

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
        self._root, self.at = cache(self._root_of), cache(self._at)

    def _at(self, row: int, value: float) -> float:
        """NaN if it is undefined, or could not be found."""
        if self._left < 1:
            self.ran_out = True
            return np.nan
        if not np.isfinite(value) or (root := self._root(row)) is None:
            return np.nan
        self._left -= 1
        return root(value)

    def _root_of(self, row: int) -> "SignedRoot | None":
        element, fit, lifted = self._chosen.elements[row], self._chosen.fit, self._lifted
        if lifted is None or element.is_random or element.whole is None:
            return None
        is_own = lifted.solution is fit.solution and not fit.covariance
        return SignedRoot(lifted, element.function, element.estimates if is_own else None)


class SignedRoot:
    """That of one function of the parameters. It is NaN where it is undefined, or is not found."""

    def __init__(
        self, lifted: Baseline, function: VectorFunction, known: Estimates | None = None
    ) -> None:
        self._lifted, self._function, self._known = lifted, function, known

    @cached_property
    def _target(self) -> Target:
        problem, solution = self._lifted.problem, self._lifted.solution
        found = self._known or estimates(self._function, problem, solution, None)
        return Target("", self._function, found.value[0], found.se[0], -np.inf, np.inf)

    @cached_property
    def _profile(self) -> Profile:
        return Profile(self._lifted.problem.objective, self._lifted.solution, [self._target])

    def __call__(self, value: float) -> float:
        with suppress(HigherPoint, SearchFailed, ModelError), np.errstate(all="ignore"):
            if np.isnan(estimate := self._target.estimate) or self._target.se == 0:
                return np.nan
            point, top = self._profile.at(np.array([value])), self._lifted.solution.loglik
            depth = np.sqrt(2 * max(top - point.loglik, 0)) if point.is_certain else np.nan
            return float(np.sign(value - estimate) * depth) if depth < np.inf else np.nan
        return np.nan
