"""Finds where a smaller fit lies in a larger one, since on an edge the test is another."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from ppmle.arrays import Indices, Vector, axes
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.boundary import edge_at
from ppmle.inference.hypotheses.calibration import (
    SIMULATE,
    labels_of,
    reference_given,
    reference_under,
)
from ppmle.inference.hypotheses.null import FAR, Null, stand_in_for_infinity
from ppmle.inference.hypotheses.result import Reference
from ppmle.inference.hypotheses.vanishing import far_ends, is_fold
from ppmle.likelihood.vector_function import Coordinates
from ppmle.model.support import charts
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.profile import Profile, ProfilePoint, Target
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem

_SAME = 1e-3
_MOST_EDGES, _MOST_TRIALS = 24, 40


def reference_between(large: Fit, small: Fit) -> Reference:
    problem, solution = large.engine("A test")
    inner, restricted = small.engine("A test")
    if _is_same_model(large, small):
        if not _allows(problem, restricted.point):
            raise ModelError(
                "The fits are not nested: each has a restriction that the other lacks."
            )
        endless = (restricted.point >= FAR) & ~inner.box.free & problem.box.bounded
        null = Null("the smaller fit holds", Conditions.none(), inner, problem, solution, endless)
        return reference_under(null, restricted)
    df, extra = large.n_params - small.n_params, _extra(large, small)
    if (jumps := np.intersect1d(extra, solution.jumping).astype(np.intp)).size:
        cause = f"Only the larger fit has {labels_of(problem, jumps)}, in which it jumps"
        return Reference(df, {}, (f"{cause}, so no chi-square applies. {SIMULATE}",))
    if _components(problem) > _components(inner):
        cause = "The larger fit has more components in a mixture"
        return Reference(df, {}, (f"{cause}, so no chi-square applies. {SIMULATE}",))
    edges = [(j, end) for j in extra for end in _ends(problem, solution, j)]
    near = [
        (j, end)
        for j, end in edges[:_MOST_EDGES]
        if _height(problem, solution, {j: end}).loglik > restricted.loglik - _SAME
    ]
    for values in islice(_placements(problem, extra, near, df), _MOST_TRIALS):
        height = _height(problem, solution, values)
        if abs(height.loglik - restricted.loglik) < _SAME:
            return _reference_at(problem, solution, height.point, np.array(list(values)), df)
    if not near and len(edges) <= _MOST_EDGES:
        return Reference(df, {df: 1.0})
    doubtful = labels_of(problem, np.array([j for j, _ in near or edges]))
    note = (
        f"If the smaller fit puts {doubtful} on a bound, the chi-square does not apply. Give the "
        f"hypothesis as values instead; or {SIMULATE}"
    )
    return Reference(df, {df: 1.0}, (note,))


def _is_same_model(large: Fit, small: Fit) -> bool:
    """Whether the two differ only in their restrictions."""
    (problem, solution), (inner, restricted) = large.engine("A test"), small.engine("A test")
    if large.layout.labels != small.layout.labels or problem.space.size != inner.space.size:
        return False
    pairs = ((problem, restricted), (inner, solution))
    return all(abs(p.likelihood.value(s.point) - s.loglik) < _SAME for p, s in pairs)


def _allows(problem: Problem, x: Vector) -> bool:
    slack = 1e-6 * (np.abs(problem.conditions.slopes(x)) @ (np.abs(x) + 1e-3))
    return problem.box.contains(x) and bool((np.abs(problem.conditions.excess(x)) <= slack).all())


def _extra(large: Fit, small: Fit) -> Indices:
    """The larger fit's free coordinates that the smaller does not estimate under the same name."""
    problem, inner = large.engine("A test")[0], small.engine("A test")[0]
    space = problem.space
    estimated = set(np.array(small.layout.labels)[~small.is_fixed])
    is_extra = np.zeros(space.size, dtype=bool)
    for name, where in space.slices.items():
        is_shared = np.isin(space.layout[name].labels, list(estimated))
        is_plain = (space.coordinate_of[space.layout.slices[name]] >= 0).all()
        # Without coords, the same label in arrays of two lengths need not be the same thing.
        is_resized = (
            name in inner.space.slices and small.layout[name].shape != space.layout[name].shape
        )
        is_extra[where] = ~is_shared if is_plain and not is_resized else not is_shared.all()
    return np.flatnonzero(is_extra & problem.box.free)


def _components(problem: Problem) -> int:
    """How many components the model mixes, as its weights show."""
    shares = [p for p in problem.space.parameters if isinstance(p.chart, charts.Simplex)]
    count = max((p.field.shape[-1] for p in shares), default=2)
    return count if problem.is_mixture else 1


def _ends(problem: Problem, solution: Solution, j: int) -> list[float]:
    """A coordinate's bounds, and infinity if it is positive and the likelihood levels off."""
    x = solution.point
    if is_fold(problem, x, j, solution.units):
        return [0.0]
    ends = [end for end in (problem.box.lower[j], problem.box.upper[j]) if np.isfinite(end)]
    if ends == [problem.box.lower[j]] and (far := stand_in_for_infinity(problem, x, j)):
        ends.append(far)
    return ends or far_ends(problem, x, j)


def _placements(
    problem: Problem, extra: Indices, near: list[tuple[int, float]], df: int
) -> Iterator[dict[int, float]]:
    """Values for ``df`` extra coordinates: some on an edge, the others at 0 (1 if positive)."""
    centre = problem.box.centre
    for count in range(1, min(df, len(near)) + 1):
        for on_edge in map(dict, combinations(near[::-1], count)):
            others = [j for j in extra[::-1] if j not in on_edge]
            for rest in islice(combinations(others, df - len(on_edge)), _MOST_TRIALS // 4):
                yield on_edge | {j: centre[j] for j in rest}


def _height(problem: Problem, solution: Solution, values: dict[int, float]) -> ProfilePoint:
    se = np.linalg.norm(solution.root, axis=1)
    targets = [
        Target("", Coordinates(np.array([j])), solution.limit[j], se[j], -np.inf, np.inf)
        for j in values
    ]
    with np.errstate(all="ignore"):
        return Profile(problem.objective, solution, targets).roughly_at(
            np.array(list(values.values()))
        )


def _reference_at(
    problem: Problem, solution: Solution, x: Vector, which: Indices, df: int
) -> Reference:
    likelihood, box = problem.likelihood, problem.box
    endless = np.isin(np.arange(x.size), which) & (x >= FAR) & box.bounded & (box.upper == np.inf)
    for j in which:
        endless[j] |= x[j] in far_ends(problem, solution.point, j)
    moved = box.constrain(np.nan_to_num(box.unconstrain(x), posinf=0, neginf=0) + 0.5)
    moved[endless] = box.centre[endless]
    value = likelihood.value(x)
    lost = [
        j
        for j in which
        if abs(likelihood.value(np.where(np.arange(x.size) == j, moved, x)) - value) < 1e-9
    ]
    tested = axes(x.size, np.setdiff1d(which, lost).astype(np.intp)).T
    x = np.where(np.isin(np.arange(x.size), lost), box.centre, x)
    edge = edge_at(problem, x, solution.units, tested, endless)
    return reference_given(edge, df, np.array(lost, dtype=np.intp))
