"""The model that PyMC's samplers are given when some priors are replaced."""

from collections.abc import Callable, Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.named_dims import has_named_dims
from ppmle.model.bambi import centring, uncentred
from ppmle.model.copying import FreeVariable, copied_model
from ppmle.model.families import is_random
from ppmle.model.priors.densities import replaced_potential
from ppmle.model.priors.replacements import Replacement
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Parameter
from ppmle.model.support import charts

type Function = Callable[[Variable], Variable]

_LARGEST_COUNT = 2**40  # Stands in for an open end of a range of whole numbers.


def sampled_model(
    graph: ModelGraph,
    replacements: Mapping[str, list[Replacement]],
    ranges: Mapping[str, charts.Limits],
    starts: Mapping[str, Array],
) -> pm.Model:
    """Each such variable is flat over the range of its elements, with its prior as a Potential."""
    model, declared, potentials = graph.model, {}, {}
    for name, new in replacements.items():
        rv, parameter, (lower, upper) = model[name], new[0].parameter, ranges[name]
        shift = centring(rv)
        if shift is not None and new[0].is_whole and is_random(new[0].prior):
            declared[rv] = FreeVariable(name, *uncentred(new[0].prior, shift))
            continue
        if isinstance(parameter.chart, charts.Integers):
            ends = np.clip([lower, upper], -_LARGEST_COUNT, _LARGEST_COUNT).astype(int)
            flat, transform = pm.DiscreteUniform.dist(*ends, shape=lower.shape), None
        else:
            flat = pm.Flat.dist(shape=lower.shape)
            transform = _transform(model, parameter, lower, upper)
        declared[rv] = FreeVariable(name, flat, transform, starts[name])
        potentials[f"prior on {name}"] = replaced_potential(graph, new)
    return copied_model(model, declared, potentials)


def _transform(
    model: pm.Model, parameter: Parameter, lower: Array, upper: Array
) -> Transform | None:
    rv, is_open = model[parameter.name], np.isinf([lower, upper]).all()
    match chart := parameter.chart:
        case charts.Angle():
            return transforms.circular
        case charts.Ordered():
            order = transforms.Ordered(ascending=chart.ascending)
            ends = _Bounded(np.array(lower.min()), np.array(upper.max()))
            return order if is_open else transforms.Chain([ends, order])
        case charts.Interval() if not isinstance(chart, charts.CholeskyFactor):
            return None if is_open else _Bounded(lower, upper)
        case charts.ZeroSum():
            return transforms.ZeroSumTransform(chart.axes)
        case charts.Simplex() if chart.axis in (-1, lower.ndim - 1):
            return transforms.simplex
    if has_named_dims(rv):
        raise ModelError(
            f"priors: PyMC cannot sample {rv.name}, which has named dims, under another prior. "
            "Change its prior in the model."
        )
    return model.rvs_to_transforms[rv] or transforms._default_transform(rv.owner.op, rv)


class _Bounded(Transform):
    """PyMC's interval transform has a NaN gradient if only some elements have an end."""

    name = "interval"
    ndim_supp = 0

    def __init__(self, lower: Array, upper: Array) -> None:
        has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
        self._has_one, self._has_both = has_lower ^ has_upper, has_lower & has_upper
        self._origin = np.where(has_lower, lower, np.where(has_upper, upper, 0.0))
        self._span = np.where(self._has_both, upper - self._origin, np.where(has_upper, -1.0, 1.0))

    def _chosen(self, x: Variable, one: Function, both: Function, neither: Function) -> Variable:
        """Each function sees only its own elements, so that it cannot overflow on the others."""
        cases = {one: self._has_one, both: self._has_both}
        cases[neither] = ~(self._has_one | self._has_both)
        return sum(mask * f(pt.where(mask, x, 0.5)) for f, mask in cases.items() if mask.any())

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        share = (value - self._origin) / self._span
        return self._chosen(share, pt.log, pm.math.logit, pt.identity)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self._origin + self._span * self._chosen(value, pt.exp, pt.sigmoid, pt.identity)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        def logistic(x: Variable) -> Variable:
            return -pt.softplus(x) - pt.softplus(-x)

        slope = self._chosen(value, pt.identity, logistic, pt.zeros_like)
        return np.log(np.abs(self._span)) + slope
