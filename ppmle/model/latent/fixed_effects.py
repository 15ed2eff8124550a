"""Finds the fixed effects, which REML integrates out."""

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import Shape, Shape_i

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import affine_front
from ppmle.graph.named_dims import as_tensors
from ppmle.model.latent.hierarchy import Hierarchy
from ppmle.model.latent.standard_forms import arguments, family
from ppmle.model.support import charts

_POSITION_OF_MEAN = {
    **dict.fromkeys(("normal", "lognormal", "multivariate_normal"), 0),
    **dict.fromkeys(("t", "multivariate_studentt"), 1),
}


def fixed_effects(hierarchy: Hierarchy) -> list[str]:
    """The parameters on which the linear predictors depend linearly, together with the latents."""
    inner, predictors = _symbols(hierarchy), linear_predictors(hierarchy)
    found = []
    for parameter in hierarchy.parameters.parameters:
        if type(parameter.chart) not in (charts.Interval, charts.ZeroSum):
            continue
        reached = dependents(predictors, [parameter.coordinates]).intersection(predictors)
        if reached and reached <= affine_front(predictors, [*inner, parameter.coordinates]):
            inner.append(parameter.coordinates)
            found.append(parameter.field.name)
    return found


def linear_predictors(hierarchy: Hierarchy, *, by_row: bool = False) -> list[Variable]:
    """The last arrays that are affine in the latents, and the means of responses that have none.

    ``by_row`` spreads a mean over the observations that share it.
    """
    found, latents = [], _symbols(hierarchy)
    for term in hierarchy.terms[: hierarchy.n_data_terms]:
        [output] = as_tensors([term.logp if term.distribution is None else term.distribution])
        front, position = affine_front([output], latents), _POSITION_OF_MEAN.get(family(output))
        if position is not None:
            mean = arguments(output)[position]
            if mean in front or mean not in dependents([mean], latents):
                found.append(pt.broadcast_to(mean, term.observed_shape) if by_row else mean)
                continue
        for node in toposort([output]):
            if node.outputs[0] not in front and not isinstance(node.op, Shape | Shape_i):
                found += [variable for variable in node.inputs if variable in front]
    return list(dict.fromkeys(found))


def _symbols(hierarchy: Hierarchy) -> list[Variable]:
    parameters = hierarchy.graph.space.parameters
    return [p.coordinates for p in parameters if p.field.name in hierarchy.latents]
