"""A term's likelihood for other values of its response, with the rest of its work kept."""

import copy

from ppmle.arrays import Array
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.terms import RowTerm, TermLikelihood
from ppmle.model.graph.reading import dependents


def has_own_predictors(part: TermLikelihood) -> bool:
    """Whether the response enters only its own row's function, and chooses no predictor."""
    if not isinstance(part, RowTerm):
        return False
    region = part.network.top.region
    inputs = (*region.predictors, *region.signals, *region.data)
    others = [variable for variable in inputs if variable is not region.response]
    moved = dependents(others, [region.response])
    return region.response in region.data and moved.isdisjoint(others)


def with_response(likelihood: ModelLikelihood, y: Array) -> ModelLikelihood:
    """Like ``with_data``, for one term that ``has_own_predictors``: its design is not rebuilt."""
    [part] = likelihood.parts
    assert isinstance(part, RowTerm)
    graph = likelihood.graph.with_data({part.term.observed: y})
    part = copy.copy(part)
    part.network = network = copy.copy(part.network)
    network.top = top = copy.copy(network.top)
    part.space = network.space = graph.space
    top._data = top._data | {top.region.data[part.term.observed]: top.flat(y)}
    top._programs = {}
    changed = likelihood._with_parts([part])
    changed.graph = graph
    return changed
