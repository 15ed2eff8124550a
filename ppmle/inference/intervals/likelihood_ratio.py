"""Profile likelihood intervals, their cut-offs, and the tests that agree with them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import stats

from ppmle.arguments import critical_t
from ppmle.arrays import Indices, Matrix, Vector, replaced
from ppmle.errors import ModelError, warn
from ppmle.fitting.quantities.estimates import derived_estimates
from ppmle.fitting.quantities.selection import Selection
from ppmle.inference.higher_maximum import report_higher_maximum
from ppmle.inference.intervals.wald import Statistics
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.vector_function import Stacked, VectorFunction
from ppmle.optimize.confidence_sets import pieces_of, profile_extent
from ppmle.optimize.profile import Profile, Target
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.problem.problem import Problem, Solved
from ppmle.progress import progress
from ppmle.text.wording import listing
from ppmle.workers import Workers, mapping


@dataclass(frozen=True, eq=False)
class Cutoff:
    """How each row's signed root r is referred to Student's t on ``df`` degrees of freedom.

    If a scale from ``count`` observations is profiled out, r² = count log(1 + t² / df). Else r = t.
    """

    df: Vector | float = np.inf
    count: Vector | float = np.inf

    @np.errstate(all="ignore")
    def root(self, t: Vector) -> Vector:
        return np.where(np.isinf(self.count), t, np.sqrt(self.count * np.log1p(t**2 / self.df)))

    @np.errstate(all="ignore")
    def t(self, root: Vector) -> Vector:
        size = np.sqrt(self.df * np.expm1(root**2 / self.count))
        return np.where(np.isinf(self.count), root, np.sign(root) * size)


class Profiling:
    """The chosen rows of a fit, as the ``targets`` of the profiles of its likelihood or another.

    ``inflation`` is each one's standard error over that of the plain likelihood. A likelihood that
    is given, such as REML's, comes with its maximum, and is not rescaled.
    """

    def __init__(
        self,
        chosen: Selection,
        purpose: str = "A profile likelihood",
        of: Solved | None = None,
        cutoff: Cutoff | None = None,
    ) -> None:
        self.fit, self.labels = chosen.fit, chosen.labels
        self.problem, self.solution = of or chosen.fit.require_model(purpose)
        chosen.require_not_random()
        self.function = Stacked([quantity.function for quantity in chosen])
        self.cutoff = cutoff or Cutoff()
        value, plain, self.inflation = chosen.mle, chosen.se, np.ones(chosen.size)
        if of and (self.solution is not self.fit.solution or self.fit.cov_kind != "observed"):
            found = derived_estimates(self.function, *of, None)
            value, plain = found.value, found.se
        elif self.fit.cov_kind != "observed":
            factor = self.function.jacobian(self.solution.point, self.solution.cov_factor)
            plain = np.where(np.isnan(chosen.se), np.nan, np.linalg.norm(factor, axis=1))
            with np.errstate(all="ignore"):
                self.inflation = np.where(plain == 0, 1.0, chosen.se / plain)
        rows = zip(chosen.elements, value, plain, strict=True)
        self.targets = [Target(e.label, e.function, mle, se, *e.bounds) for e, mle, se in rows]

    def critical_roots(self, ci_prob: float) -> Vector:
        """The root of each row's rescaled deviance at its limits."""
        usual = self.cutoff.root(critical_t(ci_prob, self.cutoff.df)) + np.zeros(len(self.targets))
        jumping = (
            _root_at_jumps(self.problem, self.solution, t.function, ci_prob) for t in self.targets
        )
        return np.array([own or root for own, root in zip(jumping, usual, strict=True)])

    def map[T](
        self, task: Callable[[int], T], rows: Sequence[int], workers: Workers, show: bool
    ) -> list[T]:
        """The task's result for each row. A point above the fit raises ``HigherMaximumError``."""
        with progress("Profiling", len(rows), show=show) as advance, mapping(task, workers) as run:
            results, found = run(rows), []
            for k in rows:
                with report_higher_maximum(self.fit, f"The profile of {self.targets[k].label}"):
                    found.append(next(results))
                advance(self.targets[k].label)
        return found


def profile_intervals(chosen: Selection, ci_prob: float, workers: Workers, show: bool) -> Matrix:
    profiling = Profiling(chosen, "A profile likelihood interval")
    return profile_limits(profiling, ci_prob, workers, show)


def profile_limits(profiling: Profiling, ci_prob: float, workers: Workers, show: bool) -> Matrix:
    problem, solution, targets = profiling.problem, profiling.solution, profiling.targets
    z, is_usable = profiling.inflation * profiling.critical_roots(ci_prob), profiling.inflation > 0
    limits, has_gap = np.full((z.size, 2), np.nan), np.zeros(z.size, dtype=bool)
    if not np.isfinite(solution.loglik):
        warn("The likelihood has no finite maximum, so no profile interval exists.")
        return limits
    if lacking := listing(compress(profiling.labels, ~is_usable)):
        warn(
            f"{lacking} has no {profiling.fit.cov_kind} standard error by which to rescale its "
            'profile, so its interval is NaN. fit.with_cov("observed") gives the plain one.'
        )
    try:
        pieces = pieces_of(problem.objective, solution, z[is_usable].max(initial=1.0))
    except SearchFailed:
        pieces = []
    rows = np.flatnonzero(is_usable).tolist() if pieces else []
    extents = profiling.map(lambda k: profile_extent(pieces, targets[k], z[k]), rows, workers, show)
    for k, extent in zip(rows, extents, strict=True):
        limits[k, 0], limits[k, 1], has_gap[k] = extent
    if gapped := listing(compress(profiling.labels, has_gap)):
        warn(
            f"The confidence set of {gapped} has a gap, as with a ratio whose denominator "
            "may be zero, or a second maximum. The interval covers all of its pieces, and "
            "ppmle.profile shows which values between them are rejected."
        )
    if lost := listing(compress(profiling.labels, is_usable & np.isnan(limits).any(axis=1))):
        warn(
            f"The search along the profile of {lost} did not converge, so a limit is NaN. "
            "ppmle.profile shows how far it is known."
        )
    return limits


def signed_roots(chosen: Selection, nulls: Vector) -> Statistics:
    """The root of the likelihood ratio statistic at each null, with the sign of the difference."""
    return profile_statistics(Profiling(chosen, "A likelihood ratio"), nulls)


def profile_statistics(profiling: Profiling, nulls: Vector) -> Statistics:
    problem, solution, inflation = profiling.problem, profiling.solution, profiling.inflation
    z = np.full(nulls.size, np.nan)
    for k in np.flatnonzero(np.isfinite(nulls + solution.loglik) & (inflation > 0)):
        target = profiling.targets[k]
        if any(which.size for which in _jumps(problem, solution, target.function)):
            # The root is then no normal score.
            continue
        work = f"The profile of {target.label}"
        with report_higher_maximum(profiling.fit, work), np.errstate(all="ignore"):
            profile = Profile(problem.objective, solution, [target])
            point = profile.at(nulls[[k]])
        if point.is_certain and point.loglik > -np.inf and not point.loses_parameter:
            sign = np.sign(profile.origin.values[0] - nulls[k])
            z[k] = sign * np.sqrt(2 * max(solution.loglik - point.loglik, 0)) / inflation[k]
    return Statistics(profiling.cutoff.t(z), profiling.cutoff.df + np.zeros(z.size))


def _root_at_jumps(
    problem: Problem, solution: Solution, element: VectorFunction, ci_prob: float
) -> float | None:
    """The root of the deviance at the element's limits, if the likelihood jumps with it."""
    boundaries, switches = _jumps(problem, solution, element)
    if switches.size:
        # The deviance is the greater of two exponential maxima, one each side (Siegmund 1988).
        return float(np.sqrt(-2 * np.log1p(-np.sqrt(ci_prob))))
    # The gap between an end of the support and the nearest observation is exponential.
    df = 2 * boundaries.size
    return float(np.sqrt(stats.chi2.ppf(ci_prob, df))) if df else None


def _jumps(
    problem: Problem, solution: Solution, element: VectorFunction
) -> tuple[Indices, Indices]:
    """The ends of a support and the switchpoints that the element is a function of.

    They converge faster than other parameters, so they do not count beside any of those.
    """
    x, none = solution.point, np.zeros(0, dtype=np.intp)
    boundaries, steps = solution.on_support_boundary, solution.stepped
    if not boundaries.size + steps.size:
        return none, none
    spread = np.linalg.norm(element.jacobian(x, solution.cov_factor))
    switches = [j for j in steps if not spread and _follows_switch(element, problem, x, j)]
    if boundaries.size:
        slopes = element.jacobian(x)[0, boundaries]
        own, slopes = boundaries[slopes != 0], slopes[slopes != 0]
        with np.errstate(all="ignore"):
            # How far the element moves as the log-likelihood falls by one from each end.
            reach = np.abs(slopes / problem.likelihood.score(x)[own]).sum()
        shared = none if spread > reach else _sharing(problem, x, own)
        boundaries = np.intersect1d(boundaries, shared)
    return boundaries, np.array(switches, dtype=np.intp)


def _sharing(problem: Problem, x: Vector, own: Indices) -> Indices:
    """These coordinates, and any that set the same ends, as a slope does with an intercept."""
    if (nonsmooth := problem.likelihood.nonsmooth) is None or nonsmooth.boundaries is None:
        return own
    margins, slopes = nonsmooth.boundaries.value(x), np.nan_to_num(nonsmooth.boundaries.jacobian(x))
    with np.errstate(all="ignore"):
        distances = np.nan_to_num(np.abs(margins[:, None] / slopes[:, own]), nan=np.inf)
    return np.union1d(own, np.nonzero(slopes[distances.argmin(axis=0)])[1])


def _follows_switch(element: VectorFunction, problem: Problem, x: Vector, j: int) -> bool:
    """Each step of a switchpoint moves other rows. One of a binomial's ``n`` moves the same."""
    lowest = max(min(x[j] - 1, problem.box.upper[j] - 2), problem.box.lower[j])
    points = [problem.box.clip(replaced(x, j, lowest + k)) for k in range(3)]
    if element.value(points[0]) == element.value(points[2]):
        return False

    def moves_other_rows(part: Likelihood) -> bool:
        first, second, third = map(part.pointwise, points)
        return not np.array_equal(first != second, second != third)

    with suppress(ModelError):
        return not problem.space.discrete[j] or any(problem.likelihood.map_blocks(moves_other_rows))
    return True
