"""A null hypothesis as a further restriction of a fit's problem."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector, axes_of, replaced
from ppmle.errors import ConvergenceError, ModelError
from ppmle.fitting.covariance.covariance import lacks_robust_error
from ppmle.fitting.covariance.kinds import why_no_error
from ppmle.fitting.result import Fit, require_fit
from ppmle.inference.higher_maximum import report_higher_maximum
from ppmle.inference.hypotheses.boundary import ActiveSet, active_at
from ppmle.inference.hypotheses.result import USE_LR, Undefined
from ppmle.model.labels import name_of
from ppmle.optimize.constrained.conditions import Conditions, independent_rows, projected
from ppmle.optimize.refit import refit_restricted
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.problem.functions.lookup import Lookup
from ppmle.problem.latent.reml import require_same_fixed_effects
from ppmle.problem.problem import Problem
from ppmle.problem.restrictions import Equal, as_conditions, listed, restricted
from ppmle.text.wording import listing
from ppmle.tolerances import SEARCH_ERROR_LOGLIK

# The values that may stand for a positive parameter at infinity. Size alone makes none do so.
_LARGE_VALUES = np.logspace(8, 19, 12)
_NEARLY_LEVEL = 0.1  # The most that the log-likelihood may change from a stand-in to the next.
# A condition is met to this share of its terms, which is about the digits that a user would type.
_SLACK = 1e-6


@dataclass(frozen=True, eq=False)
class Null:
    """``stated`` is the hypothesis on the natural scale; ``problem`` is the fit's, under it."""

    words: str
    stated: Conditions
    problem: Problem
    fit: Fit
    # The fit's problem and its maximum.
    alternative: Problem
    fitted: Solution
    # The coordinates that the hypothesis puts at infinity.
    at_infinity: Mask

    @property
    def df(self) -> int:
        problems = self.alternative, self.problem
        full, left = (p.box.free.sum() - p.conditions.is_equality.sum() for p in problems)
        return int(full - left)

    @cached_property
    def unit(self) -> Vector:
        return self.fitted.units

    @cached_property
    def nearest(self) -> Vector:
        """The point under the hypothesis that the fit's covariance makes most likely."""
        x, factor, box = self.fitted.point, self.fitted.cov_factor, self.problem.box
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(self.stated.function.jacobian(x, factor), posinf=0, neginf=0)
            move = -factor @ np.linalg.pinv(slopes) @ np.nan_to_num(self.stated.excess(x))
        guesses = [box.clip(box.moved(x, move)), box.clip(x)]
        met = [projected(self.problem.conditions, guess, box, self.unit) for guess in guesses]
        points = [point for point in met if point is not None] or guesses
        return max(points, key=self.problem.likelihood.value)

    @cached_property
    def solution(self) -> Solution | None:
        """The maximum under the hypothesis; None if the data are impossible under it."""
        require_same_fixed_effects(self.alternative, self.problem)
        objectives = self.problem.objective, self.alternative.objective
        try:
            with report_higher_maximum(self.fit, f"The fit under {self.words}"):
                return refit_restricted(*objectives, self.fitted, self.nearest)
        except SearchFailed as failure:
            raise ConvergenceError(
                f"The search found no maximum under {self.words}: {failure}.",
                self.problem.space.named(failure.point),
                failure.loglik,
            ) from None

    def normals(self, x: Vector) -> tuple[Matrix, Matrix]:
        """The slopes of the fit's own equalities, and of those that the hypothesis adds."""
        free, problems = self.alternative.box.free, (self.alternative, self.problem)
        own, every = (p.conditions.equalities.slopes(x) * free for p in problems)
        added = np.vstack([axes_of(free & ~self.problem.box.free).T, every])
        return own, added[independent_rows(np.vstack([own, added]))[len(own) :]]

    def active_set(self, x: Vector) -> ActiveSet:
        tested = np.vstack(self.normals(x))
        return active_at(self.alternative, x, self.unit, tested, self.at_infinity)

    def require_regular(self, active: ActiveSet) -> None:
        """Raises ``Undefined`` if a Wald or score statistic would not be chi-squared."""
        if self.at_infinity.any():
            raise Undefined(f"The statistic does not exist at infinity. {USE_LR}")
        if active.is_degenerate:
            raise Undefined(
                "On this edge the score is zero, or undefined, whatever the data, as it is for a "
                "standard deviation of 0, so the statistic has no chi-square distribution. "
                + USE_LR
            )
        if self.fit.covariance is None or (degeneracy := self.fit.covariance.degeneracy) is None:
            return
        slopes = self.stated.function.jacobian(self.fitted.point, self.fitted.cov_factor)
        if (lacking := lacks_robust_error(slopes, degeneracy)).any():
            raise Undefined(why_no_error(self.fit.cov_kind, tested_labels(self.stated, lacking)))


def null_of(fit: Fit, given: Any) -> Null:
    require_fit(fit)
    if isinstance(given, Fit):
        raise ModelError("Only lr_test takes a second fit. Give values or a restriction as null.")
    problem, solution = fit.require_model("A test")
    if not all(isinstance(constraint, Equal) for constraint in listed(given)):
        raise ModelError(
            "null takes equalities. For a one-sided test, fit with the inequality in constraints= "
            "or bounds=, and test its edge."
        )
    lookup = Lookup(problem, solution)
    given, stand_ins = _made_finite(problem, solution.point, given)
    stated = as_conditions(lookup, given, "null")
    if not stated:
        raise ModelError("null is empty: give {name: value}, or a function that is 0 under it.")
    words, at_infinity = listing(stated.labels), stand_ins > 0
    for value in stand_ins[at_infinity]:
        words = words.replace(f"= {value:g}", "= inf")
    under_null = restricted(lookup, given, "null")
    held = under_null.box
    for j in np.flatnonzero(problem.box.touching(held.lower) & ~held.free).tolist():
        held = held.fixing(j, attainable(problem, solution, j, held.lower[j]))
    under_null = replace(under_null, box=held)
    null = Null(words, stated, under_null, fit, problem, solution, at_infinity)
    if null.df < 1:
        raise ModelError(f"null: the fit already holds {words}, so there is nothing to test.")
    return null


def tested_labels(stated: Conditions, which: Mask) -> list[str]:
    return [label.rpartition(" = ")[0] for label in stated.keeping(which).labels]


def stand_in(
    problem: Problem, x: Vector, which: Indices | int, values: Vector = _LARGE_VALUES
) -> float | None:
    """The value past which the likelihood no longer changes with these coordinates, if any.

    No one value serves: a negative binomial is a Poisson only once ``alpha`` dwarfs the counts,
    and a density that was written by hand drowns in rounding soon after.
    """
    with np.errstate(all="ignore"):
        logliks = [problem.likelihood.value(replaced(x, which, value)) for value in values]
        changes = np.nan_to_num(np.abs(np.diff(logliks)), nan=np.inf)
    flattest = np.argmin(np.maximum(changes, SEARCH_ERROR_LOGLIK))
    return float(values[flattest]) if changes[flattest] < _NEARLY_LEVEL else None


def attainable(problem: Problem, solution: Solution, j: int, bound: float) -> float:
    """The bound; or a stand-in if the likelihood has only a limit there, as with ``1 / phi``."""
    if problem.likelihood.value(replaced(solution.point, j, bound)) > -np.inf:
        return bound
    inward = np.copysign(solution.units[j], problem.box.centre[j] - bound) / 10
    return stand_in(problem, solution.point, j, bound + inward / _LARGE_VALUES) or bound


def is_at_infinity(problem: Problem, x: Vector, j: int) -> bool:
    """Whether a coordinate was given a large value past which the likelihood is level."""
    if x[j] < _LARGE_VALUES[0]:
        return False
    with np.errstate(all="ignore"):
        change = problem.likelihood.value(replaced(x, j, 10 * x[j])) - problem.likelihood.value(x)
    return abs(change) < _NEARLY_LEVEL


def nearly_meets(conditions: Conditions, x: Vector, unit: Vector) -> bool:
    """Whether a point meets them. Each coordinate counts as at least one ``unit`` large."""
    slack = _SLACK * np.abs(conditions.slopes(x)) @ (np.abs(x) + unit)
    return bool((np.abs(conditions.excess(x)) <= slack).all())


def _made_finite(problem: Problem, x: Vector, given: Any) -> tuple[Any, Vector]:
    """A positive parameter may be tested at infinity, as a negative binomial's ``alpha`` is."""
    space, box = problem.space, problem.box
    stand_ins = np.zeros(space.size)
    if not isinstance(given, Mapping):
        return given, stand_ins
    finite = dict(given)
    for key, value in given.items():
        if isinstance(value, float) and value == np.inf:
            with suppress(ModelError):
                which = space.coordinate_of[space.layout.locate(name_of(key))]
                if ((which >= 0) & box.bounded[which] & (box.upper[which] == np.inf)).all():
                    finite[key] = stand_ins[which] = stand_in(problem, x, which) or _LARGE_VALUES[0]
    return finite, stand_ins
