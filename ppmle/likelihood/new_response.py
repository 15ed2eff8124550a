"""A term's likelihood for other values of its response, with the rest of its work kept."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppmle.arrays import Array
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.evaluation.program import Program
from ppmle.likelihood.protocol import Derivatives
from ppmle.likelihood.terms import RowTerm, TermLikelihood
from ppmle.model.space import Space


def has_own_predictors(part: TermLikelihood) -> bool:
    """Whether the response enters only its own row's function, and chooses no predictor."""
    if not isinstance(part, RowTerm):
        return False
    region = part.network.top.region
    inputs = (*region.predictors, *region.signals, *region.data)
    others = [variable for variable in inputs if variable is not region.response]
    moved = dependents(others, [region.response])
    return region.response in region.data and moved.isdisjoint(others)


def with_open_response(part: RowTerm, outputs: Sequence[Variable]) -> Program:
    """A program of the row's graphs that takes predictors, signals, and then the response."""
    top, region = part.network.top, part.network.top.region
    response = region.data[part.term.observed]
    inputs = [*region.predictors.values(), *region.signals.values(), response]
    others = {symbol: values for symbol, values in top._data.items() if symbol is not response}
    return Program(inputs, outputs, elementwise=True).bind(others)


class ResponseChanger:
    """A quicker ``with_space``, for a new response of a term that ``has_own_predictors``."""

    def __init__(self, part: RowTerm) -> None:
        self._part, region = part, part.network.top.region
        outputs = {region.value_program: [region.row]}
        if part.way is Derivatives.EXACT_BY_ROWS:
            outputs[region.bend_program] = [*region.slopes, *region.bends]
        self._opened = {key: with_open_response(part, graphs) for key, graphs in outputs.items()}

    def __call__(self, space: Space) -> RowTerm:
        part = copy.copy(self._part)
        part.network = network = copy.copy(part.network)
        network.top = top = copy.copy(network.top)
        part.space = network.space = space
        y = space.data[part.term.observed]
        flat = np.ravel(y)
        top._data = top._data | {top.region.data[part.term.observed]: top.flat(y)}
        given: dict[Any, Any] = {key: partial(_given, p, flat) for key, p in self._opened.items()}
        top._programs = given
        return part


def _given(program: Program, y: Array, *inputs: Array, rows: slice, absorbing: bool = False) -> Any:
    return program(*inputs, y[rows], rows=rows, absorbing=absorbing)
