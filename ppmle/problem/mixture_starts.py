"""Starts for a mixture, which spread its components anew over the range that they cover."""

from collections.abc import Iterator, Sequence

import numpy as np

from ppmle.arrays import Vector
from ppmle.model.space import Parameter, Space
from ppmle.model.support import charts
from ppmle.model.terms import Term
from ppmle.optimize.box import Box

# The standard deviation of a redrawn log scale: that of the components, but within this range.
_LOG_SCALE_SPREAD = (0.3, 1.0)
# A location is drawn from the range of the components, widened by this share at each end.
_WIDENING = 0.15


def mixture_starts(
    space: Space, terms: Sequence[Term], box: Box, centre: Vector, rng: np.random.Generator
) -> Iterator[Vector]:
    """Weights return to equal; the rest is redrawn from its spread over the components."""
    ranges = Box(*space.limits)
    u = ranges.unconstrain(ranges.interior(space.natural(box.interior(centre))))
    places = space.layout.split(np.arange(u.size))
    roles = list(_roles(space, terms))
    apart = {parameter.name for role in roles for parameter in role}
    # The places of each role that the components fill, with the components along the first axis.
    spreads = [(places[p.name], p) for p in space.parameters if p.name not in apart]
    spreads += [(np.stack([places[p.name] for p in role]), role[0]) for role in roles]
    while True:
        drawn = u.copy()
        for where, parameter in spreads:
            if not isinstance(parameter.chart, charts.CholeskyFactor):
                if where.size > 1:
                    drawn[where] = _redrawn(u[where], ranges.bounded[where].any(), rng)
            elif where.ndim > 1:
                drawn[where] = u[where].mean(axis=0)
        natural = space.layout.split(ranges.constrain(drawn))
        for parameter in space.parameters:
            name, chart = parameter.name, parameter.chart
            if isinstance(chart, charts.Simplex):
                natural[name] = np.full(chart.shape, 1 / chart.shape[chart.axis])
            elif isinstance(chart, charts.Ordered):
                natural[name] = np.sort(natural[name])[..., :: 1 if chart.ascending else -1]
        yield box.interior(space.coordinates(space.layout.join(natural)))


def _roles(space: Space, terms: Sequence[Term]) -> Iterator[tuple[Parameter, ...]]:
    """Parameters that play one part in components that were declared one by one."""
    for parts in (parts for term in terms for parts in term.components if len(parts) > 1):
        used = [space.parameters_in([part]) for part in parts]
        own = [[p for p in each if sum(p in other for other in used) == 1] for each in used]
        kinds = {tuple((p.field.shape, type(p.chart)) for p in each) for each in own}
        if len(kinds) == 1 and len({type(part.owner.op) for part in parts}) == 1:
            yield from zip(*own, strict=True)


def _redrawn(u: np.ndarray, is_scale: np.bool, rng: np.random.Generator) -> np.ndarray:
    """Components are taken to lie along the first axis."""
    middle = np.median(u, axis=0)
    if is_scale:
        return middle + np.clip(u.std(axis=0), *_LOG_SCALE_SPREAD) * rng.standard_normal(u.shape)
    return u.min(axis=0) + np.ptp(u, axis=0) * rng.uniform(-_WIDENING, 1 + _WIDENING, u.shape)
