"""Profile likelihood intervals, their cut-offs, and the tests that agree with them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress

import numpy as np
from scipy import stats

from ppmle.arguments import critical_z
from ppmle.arrays import Indices, Matrix, Vector, replaced
from ppmle.errors import ModelError, warn
from ppmle.fitting.quantities.selection import Selection
from ppmle.inference.higher_maximum import report_higher_maximum
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.vector_function import Stacked, VectorFunction
from ppmle.optimize.confidence_sets import pieces_of, profile_extent
from ppmle.optimize.profile import Profile, Target
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.problem.problem import Problem
from ppmle.progress import progress
from ppmle.text.wording import listing
from ppmle.workers import Workers, mapping


class Profiling:
    """The chosen rows of a fit, as the ``targets`` of its profiles.

    ``inflation`` is each one's standard error over that of the plain likelihood.
    """

    def __init__(self, chosen: Selection, purpose: str = "A profile likelihood") -> None:
        self.fit = chosen.fit
        self.problem, self.solution = chosen.fit.require_model(purpose)
        chosen.require_not_random()
        self.function = Stacked([quantity.function for quantity in chosen])
        plain, self.inflation = chosen.se, np.ones(chosen.size)
        if self.fit.cov_kind != "observed":
            factor = self.function.jacobian(self.solution.point, self.solution.cov_factor)
            plain = np.where(np.isnan(chosen.se), np.nan, np.linalg.norm(factor, axis=1))
            with np.errstate(all="ignore"):
                self.inflation = np.where(plain == 0, 1.0, chosen.se / plain)
        rows = zip(chosen.elements, plain, strict=True)
        self.targets = [Target(e.label, e.function, e.mle, se, *e.bounds) for e, se in rows]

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
    problem, solution, targets = profiling.problem, profiling.solution, profiling.targets
    roots = [critical_root(problem, solution, target.function, ci_prob) for target in targets]
    z, is_usable = profiling.inflation * roots, profiling.inflation > 0
    limits, has_gap = np.full((z.size, 2), np.nan), np.zeros(z.size, dtype=bool)
    if not np.isfinite(solution.loglik):
        warn("The likelihood has no finite maximum, so no profile interval exists.")
        return limits
    if lacking := listing(compress(chosen.labels, ~is_usable)):
        warn(
            f"{lacking} has no {chosen.fit.cov_kind} standard error by which to rescale its "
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
    if gapped := listing(compress(chosen.labels, has_gap)):
        warn(
            f"The confidence set of {gapped} has a gap, as with a ratio whose denominator "
            "may be zero, or a second maximum. The interval covers all of its pieces, and "
            "ppmle.profile shows which values between them are rejected."
        )
    if lost := listing(compress(chosen.labels, is_usable & np.isnan(limits).any(axis=1))):
        warn(
            f"The search along the profile of {lost} did not converge, so a limit is NaN. "
            "ppmle.profile shows how far it is known."
        )
    return limits


def signed_roots(chosen: Selection, nulls: Vector) -> Vector:
    """The root of the likelihood ratio statistic at each null, with the sign of the difference."""
    profiling = Profiling(chosen, "A likelihood ratio")
    problem, solution, inflation = profiling.problem, profiling.solution, profiling.inflation
    z = np.full(nulls.size, np.nan)
    for k in np.flatnonzero(np.isfinite(nulls + solution.loglik) & (inflation > 0)):
        target = profiling.targets[k]
        if any(which.size for which in _jumps(problem, solution, target.function)):
            # The root is then no normal score.
            continue
        work = f"The profile of {target.label}"
        with report_higher_maximum(chosen.fit, work), np.errstate(all="ignore"):
            profile = Profile(problem.objective, solution, [target])
            point = profile.at(nulls[[k]])
        if point.is_certain and point.loglik > -np.inf and not point.loses_parameter:
            sign = np.sign(profile.origin.values[0] - nulls[k])
            z[k] = sign * np.sqrt(2 * max(solution.loglik - point.loglik, 0)) / inflation[k]
    return z


def critical_root(
    problem: Problem, solution: Solution, element: VectorFunction, ci_prob: float
) -> float:
    """The root of the deviance at the element's limits, which is larger if the likelihood jumps."""
    usual = critical_z(ci_prob)
    boundaries, switches = _jumps(problem, solution, element)
    if switches.size:
        # The deviance is the greater of two exponential maxima, one each side (Siegmund 1988).
        return float(np.sqrt(-2 * np.log1p(-np.sqrt(ci_prob))))
    # The gap between an end of the support and the nearest observation is exponential.
    df = 2 * boundaries.size
    return float(np.sqrt(stats.chi2.ppf(ci_prob, df))) if df else usual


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
