"""Which null distribution a hypothesis or a smaller fit has, if asymptotic theory gives it one."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from ppmle.arrays import Indices, Vector, axes, replaced
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses import boundary
from ppmle.inference.hypotheses.null import Null, attainable, is_at_infinity, nearly_meets, stand_in
from ppmle.inference.hypotheses.result import SIMULATE, Reference
from ppmle.likelihood.vector_function import Coordinates
from ppmle.model.families import is_over_covariances
from ppmle.model.support import charts
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.profile import Profile, ProfilePoint, Target
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing
from ppmle.tolerances import NEGLIGIBLE_LOGLIK, ROUNDING_LOGLIK, SEARCH_ERROR_LOGLIK

_LARGEST_WHOLE = 1e15  # Stands for a whole number's infinite bound, and is exact as a float.
# Each bound that is tried, and each placement of the smaller fit, costs a refit.
_MOST_BOUNDS, _MOST_PLACEMENTS = 24, 40


def reference_under(null: Null, solution: Solution) -> Reference:
    """The distribution of a statistic, given the maximum under the hypothesis."""
    problem, fitted = null.alternative, null.fitted
    if tested := [j for j in fitted.jumping if null.normals(solution.point)[1][:, j].any()]:
        cause = f"The likelihood jumps with {labels_of(problem, np.array(tested))}"
        return Reference.unknown(null.df, cause)
    before = fitted.n_unidentified * (not fitted.is_on_boundary)
    df = null.df - before + solution.n_unidentified
    if df < 1:
        raise ModelError(
            f"null: the data cannot tell whether {null.words}, because other parameters make up "
            "for it. Test a function that the fit's findings name as determined."
        )
    active = null.active_set(solution.point)
    lost = _irrelevant_steps(null.problem, solution, solution.point)
    if df > null.df:
        lost = np.union1d(lost, np.flatnonzero(solution.flat.any(axis=1)))
    return reference_given(active, df, lost)


def reference_near(null: Null, active: boundary.ActiveSet) -> Reference:
    """The same without a restricted fit, judged at one point of the hypothesis."""
    x, likelihood, box = active.x, null.problem.likelihood, null.problem.box
    value, informed = likelihood.value(x), null.fitted.cov_factor.any(axis=1)
    if not np.isfinite(value):
        return active.reference(null.df)
    moved = box.clip(np.where(x + null.unit < box.upper, x + null.unit, x - null.unit))
    lost = [
        j
        for j in np.flatnonzero(box.free & informed & (likelihood.score(x) == 0))
        if likelihood.value(replaced(x, j, moved[j])) == value
    ]
    steps = _irrelevant_steps(null.problem, null.fitted, x)
    return reference_given(active, null.df, np.union1d(lost, steps).astype(np.intp))


def reference_given(active: boundary.ActiveSet, df: int, lost: Indices) -> Reference:
    """``lost`` are the coordinates that the hypothesis leaves unidentified."""
    problem = active.problem
    if lost.size and not (len(active.forced) and _are_correlations(problem, lost)):
        cause = f"Under the hypothesis the likelihood does not depend on {labels_of(problem, lost)}"
        return Reference.unknown(df, cause, " (Davies 1977)")
    return active.reference(df)


def _irrelevant_steps(problem: Problem, solution: Solution, x: Vector) -> Indices:
    """Stepped coordinates that change nothing here, as a switchpoint between equal rates."""
    box, value = problem.box, problem.likelihood.value(x)
    ends = np.nan_to_num([box.lower, box.upper], posinf=_LARGEST_WHOLE, neginf=-_LARGEST_WHOLE)
    irrelevant = []
    for j in solution.stepped:
        values = [problem.likelihood.value(replaced(x, j, end)) for end in ends[:, j]]
        irrelevant += [j] * bool(np.allclose(values, value, rtol=0, atol=SEARCH_ERROR_LOGLIK))
    return np.array(irrelevant, dtype=np.intp)


def labels_of(problem: Problem, which: Indices) -> str:
    return listing(np.array(problem.space.layout.labels)[_elements(problem, which)])


def _elements(problem: Problem, which: Indices) -> Indices:
    space = problem.space
    moved = NaturalValues(space).jacobian(problem.box.centre, axes(space.size, which)).any(axis=1)
    return np.flatnonzero(moved)


def _are_correlations(problem: Problem, which: Indices) -> bool:
    """A covariance is identified at zero, so its correlation only adds a degree of freedom."""
    space = problem.space
    is_correlation = (space.limits[0] == -1) & (space.limits[1] == 1)
    for name, where in space.layout.slices.items():
        is_correlation[where] |= is_over_covariances(problem.declared.model[name])
    return bool(is_correlation[_elements(problem, which)].all())


def reference_between(large: Fit, small: Fit) -> Reference:
    problem, solution = large.require_model("A test")
    inner, restricted = small.require_model("A test")
    is_same = large.layout.labels == small.layout.labels and problem.space.size == inner.space.size
    if is_same and _agrees(problem, restricted) and _agrees(inner, solution):
        # The two are one model, and differ only in their restrictions.
        x = restricted.point
        if not (problem.box.contains(x) and nearly_meets(problem.conditions, x, solution.units)):
            raise ModelError(
                "The fits are not nested: each has a restriction that the other lacks."
            )
        at_infinity = np.zeros(x.size, dtype=bool)
        for j in np.flatnonzero(problem.box.bounded & ~inner.box.free).tolist():
            at_infinity[j] = is_at_infinity(problem, x, j)
        words = "the smaller fit holds"
        null = Null(words, Conditions.none(), inner, large, problem, solution, at_infinity)
        return reference_under(null, restricted)
    df, extra = large.n_params - small.n_params, extra_coordinates(problem, small)
    if (jumps := np.intersect1d(extra, solution.jumping).astype(np.intp)).size:
        cause = f"Only the larger fit has {labels_of(problem, jumps)}, in which it jumps"
        return Reference.unknown(df, cause)
    if _components(problem) > _components(inner):
        return Reference.unknown(df, "The larger fit has more components in a mixture")
    bounds = [(j, end) for j in extra for end in _bounds_of(problem, solution, j)]
    near = [
        (j, end)
        for j, end in bounds[:_MOST_BOUNDS]
        if _profile_at(problem, solution, {j: end}).loglik > restricted.loglik - NEGLIGIBLE_LOGLIK
    ]
    for values in islice(_placements(problem, extra, near, df), _MOST_PLACEMENTS):
        profiled = _profile_at(problem, solution, values)
        if abs(profiled.loglik - restricted.loglik) < NEGLIGIBLE_LOGLIK:
            return _reference_at(problem, solution, profiled.point, np.array(list(values)), df)
    # An infinite coefficient that fits better than the smaller fit is no reason for doubt.
    near = [(j, end) for j, end in near if boundary.has_boundary(problem, solution.point, j)]
    if not near and len(bounds) <= _MOST_BOUNDS:
        return Reference.chi2(df)
    doubtful = labels_of(problem, np.array([j for j, _ in near or bounds]))
    note = (
        f"If the smaller fit puts {doubtful} on a bound, the chi-square does not apply. Give the "
        f"hypothesis as values instead; or {SIMULATE}"
    )
    return Reference.chi2(df, note)


def _agrees(problem: Problem, other: Solution) -> bool:
    return abs(problem.likelihood.value(other.point) - other.loglik) < NEGLIGIBLE_LOGLIK


def extra_coordinates(problem: Problem, small: Fit) -> Indices:
    """The larger fit's free coordinates that the smaller does not estimate under the same name."""
    space, is_extra = problem.space, np.zeros(problem.space.size, dtype=bool)
    estimated = np.array(small.layout.labels)[~small.is_fixed]
    for p in space.parameters:
        is_shared = np.isin(p.field.labels, estimated)
        # Without coords, the same label in arrays of two lengths need not be the same thing.
        is_resized = p.name in small.layout.slices and small.layout[p.name].shape != p.field.shape
        is_by_element = p.is_plain and not is_resized
        is_extra[space.slices[p.name]] = ~is_shared if is_by_element else not is_shared.all()
    return np.flatnonzero(is_extra & problem.box.free)


def _components(problem: Problem) -> int:
    """How many components the model mixes, as its weights show."""
    count = max((p.field.shape[-1] for p in problem.space.with_chart(charts.Simplex)), default=2)
    return count if problem.is_mixture else 1


def _bounds_of(problem: Problem, solution: Solution, j: int) -> list[float]:
    """A coordinate's bounds, and infinity if it is positive and the likelihood levels off."""
    if boundary.is_signed_scale(problem, solution.point, j, solution.units):
        return [0.0]
    ends = [end for end in (problem.box.lower[j], problem.box.upper[j]) if np.isfinite(end)]
    bounds = [attainable(problem, solution, j, end) for end in ends]
    return bounds + _infinities(problem, solution, j)


def _infinities(problem: Problem, solution: Solution, j: int) -> list[float]:
    """The values that stand for a coordinate's infinite ends, where the likelihood has a limit."""
    if problem.box.unlimited[j]:
        return boundary.vanishing_logarithms(problem, solution.point, j, solution.units)
    far = stand_in(problem, solution.point, j) if problem.box.upper[j] == np.inf else None
    return [far] if far else []


def _placements(
    problem: Problem, extra: Indices, near: list[tuple[int, float]], df: int
) -> Iterator[dict[int, float]]:
    """Values for ``df`` extra coordinates: some on a bound, the others at 0 (1 if positive)."""
    centre = problem.box.centre
    for count in range(1, min(df, len(near)) + 1):
        for on_bound in map(dict, combinations(near[::-1], count)):
            others = [j for j in extra[::-1] if j not in on_bound]
            for rest in islice(combinations(others, df - len(on_bound)), _MOST_PLACEMENTS // 4):
                yield on_bound | {j: centre[j] for j in rest}


def _profile_at(problem: Problem, solution: Solution, values: dict[int, float]) -> ProfilePoint:
    se, at = solution.se, np.array(list(values.values()))
    targets = [
        Target("", Coordinates(np.array([j])), solution.limit[j], se[j], -np.inf, np.inf)
        for j in values
    ]
    with np.errstate(all="ignore"):
        return Profile(problem.objective, solution, targets).roughly_at(at)


def _reference_at(
    problem: Problem, solution: Solution, x: Vector, which: Indices, df: int
) -> Reference:
    likelihood, box = problem.likelihood, problem.box
    at_infinity = np.zeros(x.size, dtype=bool)
    for j in which:
        is_far = x[j] not in (box.lower[j], box.centre[j])
        at_infinity[j] = is_far and x[j] in _infinities(problem, solution, j)
    # A standard error toward the further bound, or half the way there.
    room = np.where(box.upper - x >= x - box.lower, box.upper, box.lower) - x
    moved = x + np.clip(room / 2, -solution.units, solution.units)
    moved[at_infinity] = box.centre[at_infinity]
    value = likelihood.value(x)
    changes = np.array([likelihood.value(replaced(x, j, moved[j])) - value for j in which])
    lost = which[np.abs(changes) < ROUNDING_LOGLIK]
    x, tested = replaced(x, lost, box.centre[lost]), axes(x.size, np.setdiff1d(which, lost)).T
    active = boundary.active_at(problem, x, solution.units, tested, at_infinity)
    return reference_given(active, df, lost)
