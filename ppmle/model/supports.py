"""Reads the support of a prior, which is all that a prior contributes to a fit."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable

from ppmle.arrays import Array
from ppmle.model import charts
from ppmle.model.graph.program import Program, Values, evaluate
from ppmle.model.graph.reading import dependents
from ppmle.model.graph.stabilise import stabilise

# A bound is numbers, or a graph when other parameters move it.
type Bound = Array | Variable
type Bounds = tuple[Bound, Bound]

_UNBOUNDED = (np.array(-np.inf), np.array(np.inf))
_NAMED_BOUNDS = {"log": (0, np.inf), "log_exp_m1": (0, np.inf), "logodds": (0, 1)}
_FARTHEST_PROBE = 1e12


@dataclass(frozen=True)
class SupportReader:
    """Finds charts, given how to turn a model's variables into graphs and those into numbers."""

    express: Callable[[list[Variable]], list[Variable]]
    known: Values
    moving: list[Variable]

    def chart(self, rv: Variable, transform: Any, start: Array) -> charts.Chart:
        """The chart of a free variable that the model declares with this transform."""
        shape = start.shape
        if not rv.type.dtype.startswith("float"):
            return charts.Integers(*_broadcast(self._whole_numbers(rv), shape))
        steps = _steps(transform)
        default = _default_steps(rv)
        # Only the distribution decides its support: default_transform=None lifts nothing.
        extra = steps[len(default) :] if _kinds(steps[: len(default)]) == _kinds(default) else steps
        structural = [step for step in [*default, *extra] if not _is_elementwise(step)]
        if not structural:
            return self._elementwise(rv, default, extra, start)
        if len(structural) == 1 and isinstance(structural[0], transforms.Ordered):
            chart = self._ordered(rv, structural[0], extra, start)
        else:
            chart = _structured(rv, structural[0], shape) if len(default + extra) == 1 else None
        return chart or self._transformed(rv, [*default, *extra], start)

    def _elementwise(self, rv: Variable, default: list, extra: list, start: Array) -> charts.Chart:
        if _kinds([*default, *extra]) == ["circular"]:
            return charts.Angle(*_broadcast(_UNBOUNDED, start.shape))
        lower, upper = self._narrowed(rv, extra, start)
        if not isinstance(lower, Variable) and not isinstance(upper, Variable):
            return charts.Interval(*_broadcast((lower, upper), start.shape))
        fixed = [
            end if isinstance(bound, Variable) else bound
            for bound, end in zip((lower, upper), _UNBOUNDED, strict=True)
        ]
        graphs = [
            bound if isinstance(bound, Variable) or np.isfinite(bound).all() else None
            for bound in (lower, upper)
        ]
        lower, upper = (None if bound is None else pt.as_tensor(bound) for bound in graphs)
        limits = _broadcast((fixed[0], fixed[1]), start.shape)
        return charts.MovingInterval(start.shape, lower, upper, limits)

    def _narrowed(self, rv: Variable, extra: list, start: Array) -> Bounds:
        own = [self._transform_bounds(step, rv) for step in extra if _is_elementwise(step)]
        return reduce(_intersection, own, self._bounds(rv, start))

    def _ordered(self, rv: Variable, order: Any, extra: list, start: Array) -> charts.Chart | None:
        lower, upper = self._narrowed(rv, extra, start)
        if any(isinstance(x, Variable) or np.unique(x).size > 1 for x in (lower, upper)):
            return None
        floor = max(float(np.min(lower)), 0.0 if order.positive else -np.inf)
        return charts.Ordered(start.shape, floor, float(np.max(upper)), order.ascending)

    def _transformed(self, rv: Variable, steps: list, start: Array) -> charts.Chart:
        transform = steps[0] if len(steps) == 1 else transforms.Chain(steps)
        inputs = self.express(list(rv.owner.inputs))
        [free] = evaluate([transform.forward(pt.as_tensor(start), *inputs)], self.known)
        ends = (0, 1) if steps[0].name == "simplex" else _UNBOUNDED
        box, limits = _broadcast(_UNBOUNDED, np.shape(free)), _broadcast(ends, start.shape)
        return charts.Transformed(transform, inputs, box, limits)

    def _bounds(self, rv: Variable, start: Array) -> Bounds:
        op, inputs = rv.owner.op, rv.owner.inputs
        if isinstance(op, CensoredRV):
            return _intersection(self._bounds(inputs[0], start), self._read(*inputs[1:]))
        if isinstance(op, _BaseMixtureRV):
            lowers, uppers = zip(*(self._bounds(part, start) for part in inputs[2:]), strict=True)
            return _extreme(lowers, np.min, -np.inf), _extreme(uppers, np.max, np.inf)
        if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
            return self._probed(rv, start)
        own = [self._transform_bounds(s, rv) for s in _default_steps(rv) if _is_elementwise(s)]
        if isinstance(op, TruncatedRV):
            base = transforms._default_transform(op.base_rv_op, rv)
            if base is not None and base.name in _NAMED_BOUNDS:
                own.append(self._transform_bounds(base, rv))
        return reduce(_intersection, own, _UNBOUNDED)

    def _transform_bounds(self, step: Any, rv: Variable) -> Bounds:
        if step.name in _NAMED_BOUNDS:
            return self._read(*_NAMED_BOUNDS[step.name])
        if step.name == "circular":
            return self._read(-np.pi, np.pi)
        if hasattr(step, "args_fn"):
            return self._read(*step.args_fn(*rv.owner.inputs))
        if step.name == "interval":
            return self._read(*(_aligned(bound, rv) for bound in (step.lower, step.upper)))
        ends = [step.backward(pt.constant(end), *rv.owner.inputs) for end in _UNBOUNDED]
        return self._read(pt.minimum(*ends), pt.maximum(*ends))

    def _read(self, lower: Any, upper: Any) -> Bounds:
        return self._bound(lower, -np.inf), self._bound(upper, np.inf)

    def _bound(self, bound: Any, absent: float) -> Bound:
        if not isinstance(bound, Variable):
            return np.array(absent if bound is None else bound, dtype=float)
        [graph] = self.express([bound])
        if graph in dependents([graph], self.moving):
            return graph
        value = np.asarray(evaluate([graph], self.known)[0], dtype=float)
        # NaN marks a variable that no data inform. It could be anything, so it bounds nothing.
        return np.where(np.isnan(value), absent, value)

    def _whole_numbers(self, rv: Variable) -> tuple[Any, Any]:
        op = rv.owner.op
        given = op.dist_params(rv.owner) if hasattr(op, "dist_params") else []
        match getattr(op, "name", None):
            case "bernoulli":
                ends = self._read(0, 1)
            case "categorical":
                ends = self._read(0, given[0].shape[-1] - 1)
            case "binomial" | "beta_binomial":
                ends = self._read(0, given[0])
            case "discrete_uniform":
                ends = self._read(*given)
            case _ if isinstance(op, TruncatedRV):
                lower, upper = self._read(*rv.owner.inputs[-2:])
                ends = np.maximum(lower, 0), upper
            case _:
                ends = _UNBOUNDED
        return _UNBOUNDED if any(isinstance(end, Variable) for end in ends) else ends

    def _probed(self, rv: Variable, start: Array) -> Bounds:
        """Where a custom prior's log density drops to -inf, found by bisection."""
        value = rv.type()
        node = rv.owner.clone_with_new_inputs(self.express(list(rv.owner.inputs)), strict=False)
        try:
            [logp] = stabilise([pm.logp(node.outputs[rv.index], value)])
        except NotImplementedError:
            return _UNBOUNDED
        if logp.ndim != value.ndim or logp in dependents([logp], self.moving):
            return _UNBOUNDED
        program = Program([value], [logp]).bind(self.known)
        grid = np.array([0, *(sign * 10.0**k for k in range(-6, 7) for sign in (1, -1))]) / 2
        inside = start
        for candidate in grid:
            inside = np.where(np.isfinite(program(inside)[0]), inside, candidate)
        lower, upper = (_edge(program, inside, sense) for sense in (-1, 1))
        return lower, upper


def _edge(logp: Program, inside: Array, sense: int) -> Array:
    outside = np.full(inside.shape, sense * _FARTHEST_PROBE)
    is_open = np.isfinite(logp(outside)[0]) | ~np.isfinite(logp(inside)[0])
    for _ in range(0 if is_open.all() else 110):
        middle = (inside + outside) / 2
        finite = np.isfinite(logp(middle)[0])
        inside, outside = np.where(finite, middle, inside), np.where(finite, outside, middle)
    # A density that has merely underflowed has not ended.
    is_open |= logp(inside)[0] < -1e100
    return np.where(is_open, sense * np.inf, np.round(inside, 14))


def _structured(rv: Variable, step: Any, shape: tuple[int, ...]) -> charts.Chart | None:
    dims = getattr(rv.type, "dims", None)
    match step.name:
        case "simplex" | "sumto1":
            return charts.Simplex(shape, dims.index(step.core_dim) if dims else -1)
        case "zerosum":
            axes = tuple(dims.index(dim) for dim in step.dims) if dims else step.zerosum_axes
            return charts.ZeroSum(shape, axes)
        case "cholesky-cov-packed":
            return charts.packed_cholesky(shape[:-1], int(np.sqrt(2 * shape[-1])))
        case "cholesky_corr":
            return charts.CorrelationFactor(shape)
        case "cholesky-cov":
            return charts.Covariance(shape)
    return None


def _steps(transform: Any) -> list[Any]:
    if hasattr(transform, "transform_list"):
        return [step for part in transform.transform_list for step in _steps(part)]
    return [] if transform is None else [transform]


def _default_steps(rv: Variable) -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyMC gave its advice on mixtures at the declaration.
        return _steps(transforms._default_transform(rv.owner.op, rv))


def _kinds(steps: list[Any]) -> list[str]:
    return [step.name for step in steps]


def _is_elementwise(step: Any) -> bool:
    named = step.name in (*_NAMED_BOUNDS, "interval", "circular")
    return named or getattr(step, "ndim_supp", None) == 0


def _aligned(bound: Variable, rv: Variable) -> Variable:
    """A bound with named dims as a tensor that broadcasts against the variable."""
    own = bound.type.dims
    return bound.values.dimshuffle([own.index(d) if d in own else "x" for d in rv.type.dims])


def _intersection(first: Bounds, second: Bounds) -> Bounds:
    def tighter(a: Bound, b: Bound, name: str) -> Bound:
        graphs = [x for x in (a, b) if isinstance(x, Variable)]
        if len(graphs) == 1 and np.isinf(b if graphs[0] is a else a).all():
            return graphs[0]
        return getattr(pt if graphs else np, name)(a, b)

    return tighter(first[0], second[0], "maximum"), tighter(first[1], second[1], "minimum")


def _extreme(bounds: tuple[Bound, ...], pick: Callable, absent: float) -> Array:
    return np.array(pick([absent if isinstance(x, Variable) else pick(x) for x in bounds]))


def _broadcast(bounds: tuple[Any, Any], shape: tuple[int, ...]) -> charts.Limits:
    return np.full(shape, bounds[0], dtype=float), np.full(shape, bounds[1], dtype=float)
