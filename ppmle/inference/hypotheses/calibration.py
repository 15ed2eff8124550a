"""Which null distribution a hypothesis has, if asymptotic theory gives it one."""

import numpy as np

from ppmle.arrays import Indices, Vector, axes
from ppmle.errors import ModelError
from ppmle.inference.hypotheses.boundary import Edge, edge_at
from ppmle.inference.hypotheses.null import Null
from ppmle.inference.hypotheses.result import Reference
from ppmle.model.distribution.structure import is_over_covariances
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.parameters import NaturalValues
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

SIMULATE = "lr_test(..., bootstrap=999) simulates the null distribution."


def edge_under(null: Null, x: Vector) -> Edge:
    box = null.problem.box
    # A pivot that was solved for may miss its bound by rounding.
    for bound in (box.lower, box.upper) if null.problem.conditions else ():
        x = np.where(np.abs(x - bound) < 1e-9 * null.unit, bound, x)
    return edge_at(null.alternative, x, null.unit, np.vstack(null.normals(x)), null.endless)


def reference_under(null: Null, solution: Solution) -> Reference:
    """The distribution of a statistic, given the maximum under the hypothesis."""
    problem, fitted = null.alternative, null.fitted
    if tested := [j for j in fitted.jumping if null.normals(solution.point)[1][:, j].any()]:
        cause = f"The likelihood jumps with {labels_of(problem, np.array(tested))}"
        return Reference(null.df, {}, (f"{cause}, so no chi-square applies. {SIMULATE}",))
    before = n_unidentified(fitted) * (not fitted.is_on_boundary)
    df = null.df - before + n_unidentified(solution)
    if df < 1:
        raise ModelError(
            f"null: the data cannot tell whether {null.words}, because other parameters make up "
            "for it. Test a function that the fit's findings name as determined."
        )
    edge = edge_under(null, solution.point)
    lost = _idle_steps(null.problem, solution, solution.point)
    if df > null.df:
        lost = np.union1d(lost, np.flatnonzero(solution.flat.any(axis=1)))
    return reference_given(edge, df, lost)


def reference_near(null: Null, edge: Edge) -> Reference:
    """The same without a restricted fit, from what has no effect at one point of the hypothesis."""
    x, likelihood, box = edge.x, null.problem.likelihood, null.problem.box
    value, informed = likelihood.value(x), null.fitted.root.any(axis=1)
    if not np.isfinite(value):
        return edge.reference(null.df)
    moved = box.clip(np.where(x + null.unit < box.upper, x + null.unit, x - null.unit))
    lost = [
        j
        for j in np.flatnonzero(box.free & informed & (likelihood.score(x) == 0))
        if likelihood.value(np.where(np.arange(x.size) == j, moved, x)) == value
    ]
    steps = _idle_steps(null.problem, null.fitted, x)
    return reference_given(edge, null.df, np.union1d(lost, steps).astype(np.intp))


def reference_given(edge: Edge, df: int, lost: Indices) -> Reference:
    """``lost`` are the coordinates that mean nothing under the hypothesis."""
    problem = edge.problem
    if lost.size and not (len(edge.forced) and _are_correlations(problem, lost)):
        note = (
            f"Under the hypothesis the likelihood does not depend on {labels_of(problem, lost)}, "
            f"so no chi-square applies (Davies 1977). {SIMULATE}"
        )
        return Reference(df, {}, (note,))
    return edge.reference(df)


def n_unidentified(solution: Solution) -> int:
    return 0 if solution.is_identified else max(solution.flat.shape[1] - solution.running.size, 0)


def _idle_steps(problem: Problem, solution: Solution, x: Vector) -> Indices:
    """Stepped coordinates that change nothing here, as a switchpoint between equal rates."""
    box, value = problem.box, problem.likelihood.value(x)
    idle = []
    for j in solution.stepped:
        ends = np.nan_to_num([box.lower[j], box.upper[j]], posinf=1e15, neginf=-1e15)
        values = [problem.likelihood.value(np.where(np.arange(x.size) == j, e, x)) for e in ends]
        idle += [j] * bool(np.allclose(values, value, rtol=0, atol=1e-6))
    return np.array(idle, dtype=np.intp)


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
