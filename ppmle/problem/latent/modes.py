"""The conditional modes of the latents, and their standard errors."""

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from ppmle.arrays import Vector
from ppmle.fitting.quantities.estimates import estimates
from ppmle.graph.analysis.size_limits import TooDense
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood.marginal import panels
from ppmle.likelihood.marginal.conditional import AtModes
from ppmle.likelihood.marginal.marginal import MarginalLikelihood
from ppmle.model.layout import Layout
from ppmle.model.roles import free_variables_in
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem


def is_marginal(problem: Problem) -> bool:
    return isinstance(problem.likelihood, MarginalLikelihood)


def marginal(problem: Problem) -> MarginalLikelihood:
    assert isinstance(problem.likelihood, MarginalLikelihood)
    return problem.likelihood


def at_modes(problem: Problem, variable: Variable, data: Values | None = None) -> AtModes:
    """An expression of the model's variables, on the fit's data or with these changes to them."""
    likelihood = marginal(problem)
    return AtModes(likelihood, likelihood.joint.hierarchy.graph.express([variable])[0], data)


def latent_datasets(problem: Problem, solution: Solution) -> tuple[xr.Dataset, xr.Dataset]:
    """The modes and standard errors of the latents, and of the group effects made from them."""
    if not is_marginal(problem) or not marginal(problem).joint.hierarchy.latents:
        return xr.Dataset(), xr.Dataset()
    fields, modes, errors = [], [], []
    for name, quantity in _reported(problem).items():
        mode, se = _estimated(quantity, problem, solution)
        if _has_no_scale(problem, solution):
            mode = se = np.full(mode.size, np.nan)
        fields.append(problem.graph.field(name, quantity.shape))
        modes.append(mode)
        errors.append(se)
    layout = Layout(tuple(fields))
    return layout.dataset(np.concatenate(modes)), layout.dataset(np.concatenate(errors))


def _has_no_scale(problem: Problem, solution: Solution) -> bool:
    """Whether effects that separate the data have a variance that is infinite or left open."""
    moved = solution.limit != solution.point
    is_lost = any(moved[problem.space.slices[v.name]].any() for v in problem.variances)
    return is_lost and marginal(problem).points == panels.LEGENDRE


def _reported(problem: Problem) -> dict[str, AtModes]:
    """The latents, and their Deterministics that are no longer than all of them together."""
    graph, latents = problem.graph, marginal(problem).joint.hierarchy.latents
    found = {name: at_modes(problem, graph.model[name]) for name in latents}
    total = sum(graph.space.layout[name].size for name in latents)
    for name, variable in graph.deterministics.items():
        used = {rv.name for rv in free_variables_in(graph.model, [variable])}
        if not used.isdisjoint(latents) and used <= graph.space.slices.keys():
            quantity = at_modes(problem, variable)
            if np.prod(quantity.shape) <= total or getattr(variable.tag, "is_group_effect", False):
                found[name] = quantity
    return found


def _estimated(quantity: AtModes, problem: Problem, solution: Solution) -> tuple[Vector, Vector]:
    """A variance on its bound counts as known, as it does for the other parameters."""
    found = estimates(quantity, problem, solution.with_bounds_known())
    try:
        return found.value, np.sqrt(found.se**2 + quantity.conditional_variance(solution.point))
    except TooDense:
        return found.value, np.full(found.value.size, np.nan)
