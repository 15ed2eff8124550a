"""Finds the fixed effects, which REML integrates out."""

import pytensor.tensor as pt
from pymc.distributions.multivariate import MvStudentTRV
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.basic import LogNormalRV, MvNormalRV, NormalRV, StudentTRV

from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.linearity import affine_dependents
from ppmle.graph.analysis.nodes import reads_shape
from ppmle.graph.named_dims import as_tensors
from ppmle.model.distribution.structure import family, parameters
from ppmle.model.latent.hierarchy import Hierarchy
from ppmle.model.support import charts

_POSITION_OF_MEAN = {NormalRV: 0, LogNormalRV: 0, MvNormalRV: 0, StudentTRV: 1, MvStudentTRV: 1}


def fixed_effects(hierarchy: Hierarchy) -> list[str]:
    """The parameters on which the linear predictors depend linearly, together with the latents."""
    inner = [latent.coordinates for latent in hierarchy.latent_variables]
    predictors = linear_predictors(hierarchy)
    found = []
    for parameter in hierarchy.parameters.parameters:
        if type(parameter.chart) not in (charts.Interval, charts.ZeroSum):
            continue
        reached = dependents(predictors, [parameter.coordinates]).intersection(predictors)
        if reached and reached <= affine_dependents(predictors, [*inner, parameter.coordinates]):
            inner.append(parameter.coordinates)
            found.append(parameter.name)
    return found


def linear_predictors(hierarchy: Hierarchy, *, by_row: bool = False) -> list[Variable]:
    """The last arrays that are affine in the latents, and the means of responses that have none.

    ``by_row`` spreads a mean over the observations that share it.
    """
    found, latents = [], [latent.coordinates for latent in hierarchy.latent_variables]
    for term in hierarchy.graph.terms:
        [output] = as_tensors([term.definition])
        affine = affine_dependents([output], latents)
        if (position := _POSITION_OF_MEAN.get(family(output))) is not None:
            mean = parameters(output)[position]
            if mean in affine or not depends_on([mean], latents):
                found.append(pt.broadcast_to(mean, term.observed_shape) if by_row else mean)
                continue
        for node in toposort([output]):
            if node.outputs[0] not in affine and not reads_shape(node):
                found += [variable for variable in node.inputs if variable in affine]
    return list(dict.fromkeys(found))
