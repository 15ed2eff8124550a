"""The least and greatest value that a prior allows each element."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import InterpolatedRV, WaldRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.timeseries import RandomWalkRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Variable, ancestors

from ppmle.arrays import Array
from ppmle.graph.analysis.dependence import depends_on, mixes_elements
from ppmle.graph.analysis.ranges import value_range
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.named_dims import aligned, as_tensors, has_named_dims, typed_as
from ppmle.graph.rebuilding import inlined, rebuild, with_inputs_replaced
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.model.data.missing import missing_cells
from ppmle.model.families import components, is_discrete, is_random, is_user_defined, untruncated
from ppmle.model.support.probing import Probe
from ppmle.model.support.transforms import FIXED_BOUNDS, default_steps, is_elementwise, kind

# A bound is numbers, or a graph when other parameters move it.
type Bound = Array | Variable
type Bounds = tuple[Bound, Bound]

UNBOUNDED = (np.array(-np.inf), np.array(np.inf))


@dataclass(frozen=True)
class BoundsReader:
    """``substitutes`` turn the model's variables into graphs, and ``known`` those into numbers.

    ``moving`` are the coordinates of the parameters, and ``starts`` has every free variable.
    """

    substitutes: Mapping[Variable, Variable]
    known: Values
    moving: list[Variable]
    starts: Mapping[Variable, Array]

    def express(self, variables: list[Variable]) -> list[Variable]:
        return as_tensors(rebuild(variables, replace=self.substitutes))

    def bounds(self, rv: Variable, start: Array) -> Bounds:
        op, inputs = rv.owner.op, rv.owner.inputs
        match op:
            case PartialObservedRV():
                return self._of_missing(rv, start)
            case CensoredRV():
                return intersection(self.bounds(inputs[0], start), self._read(*inputs[1:]))
            case TruncatedRV():
                return intersection(self.bounds(untruncated(rv), start), self._read(*inputs[-2:]))
            case _BaseMixtureRV():
                return self._of_mixture(rv, start)
            case DiracDeltaRV():
                return self._read(inputs[-1], inputs[-1])
            case InterpolatedRV():  # Its density may be zero well inside its grid.
                return self._probed(rv, start)
            case WaldRV():  # PyMC's transform forgets the shift.
                return self._read(inputs[-1], None)
            case CustomSymbolicDistRV() if (inner := _only_wrapped(rv)) is not None:
                return self.bounds(inner, start)
        steps = [step for step in default_steps(rv) if is_elementwise(step)]
        # With named dims, a distribution that wraps another does not show it.
        is_opaque = has_named_dims(rv) and isinstance(op, OpFromGraph) and not steps
        if is_opaque or is_user_defined(op) or is_discrete(rv):
            return self._probed(rv, start)
        return reduce(intersection, [self.of_transform(step, rv) for step in steps], UNBOUNDED)

    def may_exceed_support(self, rv: Variable) -> bool:
        """Whether the box of its chart can hold points of no density: gaps, or curved edges."""
        op = rv.owner.op
        if isinstance(op, TruncatedRV):
            return self.may_exceed_support(untruncated(rv))
        if isinstance(op, _LKJCholeskyCovRV):
            lower, upper = fixed(self.bounds(rv.owner.inputs[-1], np.ones(1)))
            return bool(np.any(lower > 0) or np.any(upper < np.inf))
        irregular = (_BaseMixtureRV, CensoredRV, InterpolatedRV, RandomWalkRV)
        return isinstance(op, irregular) or is_user_defined(op) or is_discrete(rv)

    def of_transform(self, step: Transform, rv: Variable) -> Bounds:
        if kind(step) in FIXED_BOUNDS:
            return self._read(*FIXED_BOUNDS[kind(step)])
        if hasattr(step, "args_fn"):
            return self._read(*step.args_fn(*rv.owner.inputs))
        if kind(step) is IntervalTransform:  # That of pymc.dims holds its bounds itself.
            return self._read(*(aligned(bound, rv.type.dims) for bound in (step.lower, step.upper)))
        ends = [step.backward(pt.constant(end), *rv.owner.inputs) for end in UNBOUNDED]
        return self._read(pt.minimum(*ends), pt.maximum(*ends))

    def _of_missing(self, rv: Variable, start: Array) -> Bounds:
        cells = missing_cells(rv)
        whole = self.bounds(rv.owner.inputs[0], np.resize(start, cells.shape))
        lower, upper = (_library(x).broadcast_to(x, cells.shape)[cells] for x in whole)
        return lower, upper

    def _of_mixture(self, rv: Variable, start: Array) -> Bounds:
        """The smallest interval that holds every component's."""
        parts = components(rv)
        # One variable can hold all the components, along an axis of their own.
        axes = (-1 - rv.owner.op.ndim_supp,) if len(parts) == 1 else ()
        start = np.expand_dims(start, axes)
        lowers, uppers = zip(*(self.bounds(part, start) for part in parts), strict=True)
        lower = reduce(_library(*lowers).minimum, lowers) + np.zeros(start.shape)
        upper = reduce(_library(*uppers).maximum, uppers) + np.zeros(start.shape)
        return lower.min(axis=axes), upper.max(axis=axes)

    def _read(self, lower: Any, upper: Any) -> Bounds:
        return self._bound(lower, 0), self._bound(upper, 1)

    def _bound(self, bound: Any, side: int) -> Bound:
        if not isinstance(bound, Variable):
            return np.array(UNBOUNDED[side] if bound is None else bound, dtype=float)
        [graph] = self.express([bound])
        if depends_on([graph], self.moving):
            return graph
        value = np.asarray(evaluate([graph], self.known)[0], dtype=float)
        # NaN marks a variable that no data inform.
        is_open = np.isnan(value)
        return np.where(is_open, self._farthest(bound, side), value) if is_open.any() else value

    def _farthest(self, bound: Variable, side: int) -> Array:
        """How far the supports of the free variables in a bound let it go."""
        ranges = {}
        for rv in self._free_in([bound]):
            lower, upper = fixed(self.bounds(rv, self.starts[rv]))
            ranges[rv] = np.min(lower), np.max(upper)
        return np.array(value_range(bound, ranges)[side])

    def _free_in(self, graphs: list[Variable]) -> list[Variable]:
        return [v for v in ancestors(graphs, blockers=self.starts) if v in self.starts]

    def _probed(self, rv: Variable, start: Array) -> Bounds:
        free = self._free_in(rv.owner.inputs)
        symbols = {v: pt.tensor(dtype=v.type.dtype, shape=self.starts[v].shape) for v in free}
        parents = {symbols[v]: self.starts[v].astype(v.type.dtype) for v in free}
        replaced = {**self.substitutes, **{v: typed_as(v, symbols[v]) for v in free}}
        value = pt.tensor(dtype=rv.type.dtype, shape=rv.type.shape)
        try:
            logp = pm.logp(with_inputs_replaced(rv, replaced), typed_as(rv, value), warn_rvs=False)
        except (NotImplementedError, RuntimeError):
            return UNBOUNDED
        [logp] = stabilise(as_tensors([logp]))
        if start.size > 1 and mixes_elements(logp, value):
            return UNBOUNDED
        return Probe(logp, value, self.known, parents, is_discrete(rv)).ends(start)


def fixed(bounds: Bounds) -> Bounds:
    """The bounds that no parameter moves."""
    pairs = zip(bounds, UNBOUNDED, strict=True)
    lower, upper = (end if isinstance(bound, Variable) else bound for bound, end in pairs)
    return lower, upper


def _library(*bounds: Bound) -> ModuleType:
    return pt if any(isinstance(bound, Variable) for bound in bounds) else np


def intersection(first: Bounds, second: Bounds) -> Bounds:
    def tighter(a: Bound, b: Bound, name: str) -> Bound:
        graphs = [x for x in (a, b) if isinstance(x, Variable)]
        if len(graphs) == 1 and np.isinf(b if graphs[0] is a else a).all():
            return graphs[0]
        return getattr(_library(a, b), name)(a, b)

    return tighter(first[0], second[0], "maximum"), tighter(first[1], second[1], "minimum")


def _only_wrapped(rv: Variable) -> Variable | None:
    """The distribution that a ``CustomDist`` is another name for, whose bounds can be graphs."""
    node = rv.owner
    inner = inlined(node)[rv.index] if node.op.inline_logprob else None
    return inner if inner is not None and is_random(inner) else None
