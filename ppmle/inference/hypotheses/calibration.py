"""Which null distribution a hypothesis has, if asymptotic theory gives it one."""

import numpy as np

from ppmle.arrays import Indices, Vector, axes, replaced
from ppmle.errors import ModelError
from ppmle.inference.hypotheses.boundary import ActiveSet
from ppmle.inference.hypotheses.null import Null
from ppmle.inference.hypotheses.result import Reference
from ppmle.model.distribution.structure import is_over_covariances
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing
from ppmle.tolerances import SEARCH_ERROR_LOGLIK

# Stands for an infinite bound on a whole number, and is still exact as a float.
_LARGEST_WHOLE = 1e15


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


def reference_near(null: Null, active: ActiveSet) -> Reference:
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


def reference_given(active: ActiveSet, df: int, lost: Indices) -> Reference:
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
