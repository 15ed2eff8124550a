"""Reads the support of a prior, which is all that a prior contributes to a fit."""

from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.logprob.transforms import (
    CircularTransform,
    IntervalTransform,
    SimplexTransform,
    Transform,
)
from pytensor.graph.basic import Variable

from ppmle.arrays import Array
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import has_named_dims
from ppmle.model.distribution.structure import is_discrete
from ppmle.model.support import charts
from ppmle.model.support.charts import full_limits
from ppmle.model.support.prior_bounds import UNBOUNDED, Bounds, BoundsReader, fixed, intersection
from ppmle.model.support.transforms import default_steps, is_elementwise, kind, kinds, steps_of


class SupportReader(BoundsReader):
    """Finds the chart whose box is a variable's support."""

    def chart(self, rv: Variable, transform: Transform | None, start: Array) -> charts.Chart:
        """The chart of a free variable that the model declares with this transform."""
        shape = start.shape
        if is_discrete(rv):
            return charts.Integers(*full_limits(shape, *fixed(self.bounds(rv, start))))
        steps = steps_of(transform)
        if isinstance(rv.owner.op, _BaseMixtureRV):
            # PyMC's own interval for a mixture is that of its first component.
            steps = [step for step in steps if type(step) is not IntervalTransform]
        default = default_steps(rv)
        # Only the distribution decides its support: default_transform=None lifts nothing.
        extra = steps[len(default) :] if kinds(steps[: len(default)]) == kinds(default) else steps
        structural = [step for step in [*default, *extra] if not is_elementwise(step)]
        if not structural:
            return self._elementwise(rv, default, extra, start)
        if len(structural) == 1 and isinstance(structural[0], transforms.Ordered):
            chart = self._ordered(rv, structural[0], extra, start)
        else:
            chart = _structured(rv, structural[0], shape) if len(default + extra) == 1 else None
        return chart or self._transformed(rv, [*default, *extra], start)

    def _elementwise(self, rv: Variable, default: list, extra: list, start: Array) -> charts.Chart:
        if kinds([*default, *extra]) == [CircularTransform]:
            return charts.Angle(*full_limits(start.shape, *UNBOUNDED))
        lower, upper = self._narrowed(rv, extra, start)
        if not isinstance(lower, Variable) and not isinstance(upper, Variable):
            return charts.Interval(*full_limits(start.shape, lower, upper))
        limits = full_limits(start.shape, *fixed((lower, upper)))
        graphs = [
            bound if isinstance(bound, Variable) or np.isfinite(bound).all() else None
            for bound in (lower, upper)
        ]
        lower, upper = (None if bound is None else pt.as_tensor(bound) for bound in graphs)
        return charts.MovingInterval(start.shape, lower, upper, limits)

    def _narrowed(self, rv: Variable, extra: list, start: Array) -> Bounds:
        own = [self.of_transform(step, rv) for step in extra if is_elementwise(step)]
        return reduce(intersection, own, self.bounds(rv, start))

    def _ordered(
        self, rv: Variable, order: transforms.Ordered, extra: list, start: Array
    ) -> charts.Chart | None:
        lower, upper = self._narrowed(rv, extra, start)
        if any(isinstance(x, Variable) or np.unique(x).size > 1 for x in (lower, upper)):
            return None
        floor = max(float(np.min(lower)), 0.0 if order.positive else -np.inf)
        return charts.Ordered(start.shape, floor, float(np.max(upper)), order.ascending)

    def _transformed(self, rv: Variable, steps: list, start: Array) -> charts.Chart:
        transform = steps[0] if len(steps) == 1 else transforms.Chain(steps)
        inputs = self.express(list(rv.owner.inputs))
        [free] = evaluate([transform.forward(pt.as_tensor(start), *inputs)], self.known)
        ends = (0, 1) if kind(steps[0]) is SimplexTransform else UNBOUNDED
        box, limits = full_limits(np.shape(free), *UNBOUNDED), full_limits(start.shape, *ends)
        return charts.Transformed(transform, inputs, box, limits)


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
