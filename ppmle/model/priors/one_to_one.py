"""Deterministics that are a parameter on another scale, as a precision is a standard deviation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedInputError, NullTypeGradError, grad
from pytensor.graph import Variable, vectorize_graph

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import operands
from ppmle.graph.evaluation.program import Program, Values, evaluate
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.graph.rebuilding import new_input, rebuild, skip_views
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Parameter

# These are constant over a range, which numbers alone cannot tell from a function that saturates.
_FLAT_IN_PLACES = (ps.Clip, ps.Maximum, ps.Minimum, ps.Switch, ps.Floor, ps.Ceil, ps.Sign)
# Distances from zero and from each end of a range at which a function is checked to be monotone.
_PROBES = np.geomspace(1e-8, 1e8, 321)
_ROUNDING = 1e-12  # Relative. A monotone function may seem to turn back by this much.
# The usual ranges of a parameter, widest first. A new prior may reach past the old one's support.
_RANGES = ((-np.inf, np.inf), (0.0, np.inf), (-np.inf, 0.0), (-1.0, 1.0), (0.0, 1.0))


@dataclass(frozen=True, eq=False)
class OneToOne:
    """Each element of ``image`` is a monotone function of one element of ``value``.

    ``positions`` are those elements, and ``lower`` and ``upper`` bound where that holds.
    """

    value: Variable
    image: Variable
    shape: tuple[int, ...]
    positions: Indices
    # Some possible value, for the other elements.
    point: Array
    data: Values
    lower: Vector
    upper: Vector

    def at(self, value: Variable) -> tuple[Variable, Variable]:
        """The image of a value, and the logarithm of the absolute slope of each element."""
        slopes = grad(self.image.sum(), self.value).ravel()[self.positions].reshape(self.shape)
        image, jacobian = rebuild([self.image, pt.log(pt.abs(slopes))], replace={self.value: value})
        return pt.specify_shape(image, self.shape), jacobian

    def forward(self, values: Matrix) -> Matrix:
        """The image of each row of values of the elements."""
        whole = np.tile(self.point.ravel(), (len(values), 1))
        whole[:, self.positions] = values
        with np.errstate(all="ignore"):
            [images] = self._batched(whole.reshape(-1, *self.point.shape))
        return images.reshape(values.shape)

    def inverse(self, images: Matrix) -> Matrix:
        """By bisection among all floats. An image that is out of reach gives the nearer end."""
        grid = self.forward(_grid(self.lower, self.upper))
        sense = np.where(grid[-1] > grid[0], 1, -1)
        low, high = (_rank(np.broadcast_to(end, images.shape)) for end in (self.lower, self.upper))
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            is_below = sense * self.forward(_unrank(middle)) < sense * images
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        first, last = self.forward(np.array([self.lower, self.upper]))
        found = np.where(sense * images <= sense * first, self.lower, _unrank(high))
        return np.where(sense * images >= sense * last, self.upper, found)

    @cached_property
    def _batched(self) -> Program:
        batch = new_input("values", "float64", (None, *self.point.shape))
        return Program([batch], [vectorize_graph(self.image, {self.value: batch})]).bind(self.data)


def one_to_one(graph: ModelGraph, key: str, parameter: Parameter) -> OneToOne:
    """The Deterministic as a function of the one parameter that it depends on."""
    refusal = ModelError(
        f"priors: {key} is no one-to-one function of {parameter.name}, element by element, so a "
        f"prior on it does not say what the prior on {parameter.name} is."
    )
    rv, shape = graph.model[parameter.name], parameter.field.shape
    value = new_input(parameter.name, "float64", shape)
    replace = {**graph.substitutes, rv: typed_as(rv, value)}
    [image] = as_tensors(rebuild([graph.deterministics[key]], skip_views, replace))
    if any(operands(v, _FLAT_IN_PLACES) for v in dependents([image], [value])):
        raise refusal
    point = graph.space.named(graph.generic_point)[parameter.name]
    known = {**graph.data, value: point}
    [found] = evaluate([image], known)
    if (positions := _sources(image, value, known, np.shape(found))) is None:
        raise refusal
    own = [ends.ravel()[positions] for ends in parameter.chart.limits]
    wider: list[Any] = [r for r in _RANGES if (r[0] <= own[0]).all() and (r[1] >= own[1]).all()]
    for ends in [*wider, own]:
        lower, upper = (np.broadcast_to(end, positions.shape) for end in ends)
        scale = OneToOne(value, image, np.shape(found), positions, point, graph.data, lower, upper)
        if _is_monotone(scale.forward(_grid(lower, upper))):
            return scale
    raise refusal


def _sources(
    image: Variable, value: Variable, known: Values, shape: tuple[int, ...]
) -> Indices | None:
    """The one element of the value that moves each element of the image, if there is just one."""
    # A slope that is weighted by the number of its element shows which element that is.
    numbers = np.sqrt(np.arange(2.0, np.prod(shape) + 2))
    try:
        graphs = [grad(total, value) for total in (image.sum(), image.ravel() @ numbers)]
    except (DisconnectedInputError, NullTypeGradError, NotImplementedError):
        return None
    slopes, weighted = map(np.ravel, evaluate(graphs, known))
    moving = np.flatnonzero((slopes != 0) | (weighted != 0))
    with np.errstate(all="ignore"):
        ratios = weighted[moving] / slopes[moving]
    is_matched = moving.size == numbers.size and np.allclose(np.sort(ratios), numbers, rtol=1e-9)
    return moving[np.argsort(ratios)] if is_matched else None


def _grid(lower: Vector, upper: Vector) -> Matrix:
    """Rising values of each element, inside its range."""
    steps, zero = _PROBES[:, None], np.zeros(lower.shape)
    near = [start + sign * steps for start in (lower, zero, upper) for sign in (-1, 1)]
    points = np.concatenate(near)
    is_inside = (lower < points) & (points < upper)
    some = points[is_inside.argmax(axis=0), np.arange(lower.size)]
    return np.sort(np.where(is_inside, points, some), axis=0)


def _is_monotone(images: Matrix) -> bool:
    if np.isnan(images).any():
        return False
    bounded = np.arcsinh(np.nan_to_num(images))
    steps = np.diff(bounded, axis=0) * np.sign(bounded[-1] - bounded[0])
    slack = _ROUNDING * np.abs(bounded[1:])
    return bool((steps >= -slack).all() and (steps > slack).any(axis=0).all())


def _rank(x: Array) -> Array:
    """The place of each float among all floats."""
    return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)


def _unrank(rank: Array) -> Array:
    return np.where(rank < 0, -1, 1) * np.abs(rank).view(np.float64)
