"""A parameter's support, which is all that a fit takes from its prior, and ``bounds=``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.transforms import Transform
from pymc.logprob.transforms import CircularTransform, IntervalTransform, SimplexTransform
from pytensor.graph import Variable

from ppmle.arrays import Array, Mask
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.named_dims import has_named_dims
from ppmle.model.families import is_discrete
from ppmle.model.layout import Field, Layout
from ppmle.model.support import charts
from ppmle.model.support.charts import full_limits
from ppmle.model.support.prior_bounds import UNBOUNDED, Bounds, BoundsReader, fixed, intersection
from ppmle.model.support.transforms import default_steps, is_elementwise, kind, kinds, steps_of
from ppmle.text.wording import listing


class SupportReader(BoundsReader):
    """Finds the chart whose box is a variable's support."""

    def chart(self, rv: Variable, transform: Transform | None, start: Array) -> charts.Chart:
        """The chart of a free variable that the model declares with this transform."""
        if is_discrete(rv):
            return charts.Integers(*full_limits(start.shape, *fixed(self.bounds(rv, start))))
        given = steps_of(transform)
        if isinstance(rv.owner.op, _BaseMixtureRV):
            # PyMC's own interval for a mixture is that of its first component.
            given = [step for step in given if type(step) is not IntervalTransform]
        default = default_steps(rv)
        # Only the distribution decides its support: default_transform=None lifts nothing.
        extra = given[len(default) :] if kinds(given[: len(default)]) == kinds(default) else given
        steps = [*default, *extra]
        if kinds(steps) == [CircularTransform]:
            return charts.Angle(*full_limits(start.shape, *UNBOUNDED))
        chart = None
        match [step for step in steps if not is_elementwise(step)]:
            case []:
                chart = _interval(start.shape, self._narrowed(rv, extra, start), self.known)
            case [transforms.Ordered() as order]:
                chart = _ordered(start.shape, order, self._narrowed(rv, extra, start))
            case [step] if len(steps) == 1:
                chart = _structured(rv, step, start.shape)
        return chart or self._transformed(rv, steps, start)

    def _narrowed(self, rv: Variable, extra: list[Transform], start: Array) -> Bounds:
        own = [self.of_transform(step, rv) for step in extra if is_elementwise(step)]
        return reduce(intersection, own, self.bounds(rv, start))

    def _transformed(self, rv: Variable, steps: list[Transform], start: Array) -> charts.Chart:
        transform = steps[0] if len(steps) == 1 else transforms.Chain(steps)
        inputs = self.express(list(rv.owner.inputs))
        [free] = evaluate([transform.forward(pt.as_tensor(start), *inputs)], self.known)
        ends = (0, 1) if kind(steps[0]) is SimplexTransform else UNBOUNDED
        box, limits = full_limits(np.shape(free), *UNBOUNDED), full_limits(start.shape, *ends)
        return charts.Transformed(transform, inputs, box, limits)


def _interval(shape: tuple[int, ...], bounds: Bounds, known: Values) -> charts.Chart:
    limits = full_limits(shape, *fixed(bounds))
    if not any(isinstance(x, Variable) for x in bounds):
        return charts.Interval(*limits)
    lower, upper = map(pt.as_tensor, bounds)
    # Either bound, fixed or moving, may be infinite for only some of the elements.
    has_lower, has_upper = (~np.isinf(x) for x in evaluate([lower, upper], known))
    origin = _where(has_lower, lower, _where(has_upper, upper, pt.zeros(())))
    has_both, sign = has_lower & has_upper, np.where(has_upper, -1.0, 1.0)
    span = _where(has_both, upper - lower, pt.constant(sign))
    ends = np.where(has_lower | has_upper, 0, -np.inf), np.where(has_both, 1, np.inf)
    return charts.MovingInterval(origin, span, full_limits(shape, *ends), limits)


def _where(mask: Mask, chosen: Variable, other: Variable) -> Variable:
    """With no switch unless one is needed, as it would hide the graph's form."""
    if mask.all():
        return chosen
    return pt.where(mask, chosen, other) if mask.any() else other


def _ordered(shape: tuple[int, ...], order: Transform, bounds: Bounds) -> charts.Chart | None:
    if any(isinstance(x, Variable) or np.unique(x).size > 1 for x in bounds):
        return None
    floor = max(float(np.min(bounds[0])), 0.0 if order.positive else -np.inf)
    return charts.Ordered(shape, floor, float(np.max(bounds[1])), order.ascending)


def _structured(rv: Variable, step: Transform, shape: tuple[int, ...]) -> charts.Chart | None:
    dims, own = rv.type.dims if has_named_dims(rv) else (), kind(step)
    if own in (SimplexTransform, transforms.SumTo1):
        return charts.Simplex(shape, dims.index(step.core_dim) if dims else -1)
    if own is transforms.ZeroSumTransform:
        axes = tuple(dims.index(dim) for dim in step.dims) if dims else step.zerosum_axes
        return charts.ZeroSum(shape, axes)
    if own is transforms.CholeskyCovPacked:
        return charts.packed_cholesky(shape[:-1], int(np.sqrt(2 * shape[-1])))
    if own is transforms.CholeskyCorrTransform:
        return charts.CorrelationFactor(shape)
    if own is transforms.CholeskyCovTransform:
        return charts.CovarianceMatrix(shape)
    return None


class BoundsArgument:
    """``{name or label: (lower, upper)}``, where None means no bound."""

    def __init__(self, bounds: Mapping[Any, Any], fields: Sequence[Field]) -> None:
        if not isinstance(bounds, Mapping):
            raise ModelError(f"bounds takes a dict from names to (lower, upper), not {bounds!r}.")
        layout = Layout(tuple(fields))
        sides: tuple[dict, dict] = ({}, {})
        for key, pair in bounds.items():
            if not isinstance(pair, Sequence | np.ndarray) or len(pair) != 2:
                raise ModelError(f"bounds: {key} needs a pair (lower, upper), not {pair!r}.")
            for side, value, absent in zip(sides, pair, (-np.inf, np.inf), strict=True):
                side[key] = absent if value is None else value
        lower, upper = (layout.fill(np.full(layout.size, np.nan), s, "bounds") for s in sides)
        if (empty := np.flatnonzero(lower >= upper)).size:
            raise ModelError(
                f"bounds: the lower bound of {listing(layout.labels[k] for k in empty)} is not "
                "below the upper. To hold a parameter at one value, use fixed=."
            )
        self._lower, self._upper = layout.split(lower), layout.split(upper)

    def apply(self, field: Field, chart: charts.Chart) -> charts.Chart:
        lower, upper = self._lower[field.name], self._upper[field.name]
        given = ~np.isnan(lower)
        if not given.any():
            return chart
        if isinstance(chart, charts.Interval):
            kind = charts.Integers if isinstance(chart, charts.Integers) else charts.Interval
            return kind(np.where(given, lower, chart.lower), np.where(given, upper, chart.upper))
        if isinstance(chart, charts.MovingInterval) and given.all():
            return charts.Interval(lower, upper)
        is_uniform = given.all() and np.unique(lower).size == np.unique(upper).size == 1
        if isinstance(chart, charts.Ordered) and is_uniform:
            return replace(chart, lower=float(lower.max()), upper=float(upper.max()))
        raise ModelError(
            f"bounds: the elements of {field.name} are tied to each other or to other parameters, "
            "so they cannot be bounded one by one. Use constraints= for that."
        )
