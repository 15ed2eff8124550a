"""Starts for a mixture, which spread its components anew over the range that they cover."""

from collections.abc import Iterator

import numpy as np

from ppmle.arrays import Vector
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.optimize.box import Box

# The standard deviation of a redrawn log scale: that of the components, but within this range.
_LOG_SCALE_SPREAD = (0.3, 1.0)
# A location is drawn from the range of the components, widened by this share at each end.
_WIDENING = 0.15


def mixture_starts(
    space: Space, box: Box, centre: Vector, rng: np.random.Generator
) -> Iterator[Vector]:
    """Weights return to equal; other vectors are redrawn from the spread of their own elements."""
    ranges = Box(*space.limits)
    u = ranges.unconstrain(ranges.interior(space.natural(box.interior(centre))))
    while True:
        drawn = u.copy()
        for field, where in zip(space.layout.fields, space.layout.slices.values(), strict=True):
            if field.size > 1:
                is_scale = ranges.bounded[where].any()
                drawn[where] = _redrawn(u[where].reshape(field.shape), is_scale, rng).ravel()
        natural = space.layout.split(ranges.constrain(drawn))
        for parameter in space.parameters:
            name, chart = parameter.name, parameter.chart
            if isinstance(chart, charts.Simplex):
                natural[name] = np.full(chart.shape, 1 / chart.shape[chart.axis])
            elif isinstance(chart, charts.Ordered):
                natural[name] = np.sort(natural[name])[..., :: 1 if chart.ascending else -1]
        yield box.interior(space.coordinates(space.layout.join(natural)))


def _redrawn(u: np.ndarray, is_scale: np.bool, rng: np.random.Generator) -> np.ndarray:
    """Components are taken to lie along the first axis."""
    middle = np.median(u, axis=0)
    if is_scale:
        return middle + np.clip(u.std(axis=0), *_LOG_SCALE_SPREAD) * rng.standard_normal(u.shape)
    return u.min(axis=0) + np.ptp(u, axis=0) * rng.uniform(-_WIDENING, 1 + _WIDENING, u.shape)
