"""The first values of a series whose ``init_dist`` the user left to PyMC.

PyMC's Normal(0, 100) would tie the fit to the data's origin and unit. So it counts as a prior: a
latent series starts one step from a parameter, and an observed series is taken given its start.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import timeseries
from pymc.distributions.distribution import PartialObservedRV, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.random.basic import MvNormalRV, NormalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.variable import shared_rng

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.analysis.nodes import number, reads_shape
from ppmle.model.data.missing import missing_cells
from ppmle.model.data.snapshot import Snapshot
from ppmle.model.families import family, parameters
from ppmle.model.restating.restated import Change, FreeVariable, unused_name

# Which input of each kind of series is the distribution of its first values.
_POSITION_OF_START = {
    timeseries.RandomWalkRV: 0,
    timeseries.AutoRegressiveRV: 2,
    timeseries.EulerMaruyamaRV: 0,
}
_DEFAULT_SPREAD = 100


class GivenStartRV(RandomVariable):
    """First values that are taken as given: they are drawn as they are, and have no density."""

    name = "given_start"
    dtype = "floatX"

    def rng_fn(self, rng: np.random.Generator, value: Array, size: Any) -> Array:
        return np.array(value, dtype=float)


@_logprob.register(GivenStartRV)
def _no_density(op: GivenStartRV, values: list[Variable], *_: Any, **__: Any) -> Variable:
    return pt.zeros_like(values[0][..., 0] if op.ndim_supp else values[0])


@_support_point.register(GivenStartRV)
def _given_value(op: GivenStartRV, rv: Variable, *inputs: Variable) -> Variable:
    return inputs[-1]


def given_steps(series: Variable) -> int:
    """How many of its first values are taken as given, and so count as no observations."""
    start = _start_of(series)
    is_given = start is not None and family(start) is GivenStartRV
    return getattr(series.owner.op, "ar_order", 1) if is_given else 0


def default_start(model: pm.Model, snapshot: Snapshot, latents: Collection[str]) -> Change | None:
    """The change for the first such series that is observed or among the latents."""
    for rv in [*model.observed_RVs, *(model[name] for name in latents)]:
        series = rv.owner.inputs[0] if isinstance(rv.owner.op, PartialObservedRV) else rv
        if (start := _start_of(series)) is not None and _is_default(start):
            is_observed = rv in model.observed_RVs
            return _observed(model, rv, series) if is_observed else _latent(model, snapshot, rv)
    return None


def _start_of(series: Variable) -> Variable | None:
    found = (k for kind, k in _POSITION_OF_START.items() if isinstance(series.owner.op, kind))
    return None if (position := next(found, None)) is None else series.owner.inputs[position]


def _is_default(start: Variable) -> bool:
    """PyTensor records where each constant was made, which tells PyMC's from the user's own."""
    if family(start) not in (NormalRV, MvNormalRV):
        return False

    def inputs(variable: Variable) -> list[Variable]:
        node = variable.owner
        return [] if node is None or variable.name or reads_shape(node) else node.inputs

    sources = list(walk(parameters(start), inputs))
    for variable in () if any(source.name for source in sources) else sources:
        if variable.owner is None and number(variable) == _DEFAULT_SPREAD:
            files = [frame[0] for trace in getattr(variable.tag, "trace", ()) for frame in trace]
            return timeseries.__file__ in files if files else number(parameters(start)[0]) == 0
    return False


def _first(series: Variable) -> tuple[Any, ...]:
    """The index of its first values."""
    op = series.owner.op
    count = getattr(op, "ar_order", None)
    return ..., 0 if count is None else slice(count), *[slice(None)] * (op.ndim_supp - 1)


def _with_start(series: Variable, start: Variable) -> Variable:
    node, old = series.owner, _start_of(series)
    inputs = [start if variable is old else variable for variable in node.inputs]
    changed = node.clone_with_new_inputs(inputs, strict=False).outputs[series.index]
    changed.name, changed.tag = series.name, series.tag
    return changed


def _observed(model: pm.Model, rv: Variable, series: Variable) -> Change:
    """``rv`` is the series itself, or the part of it that is not missing."""
    values, op = model.rvs_to_values[rv], series.owner.op
    if rv is not series:
        if (missing := missing_cells(rv))[_first(series)].any():
            raise ModelError(
                f"The series of {rv.name} starts with a missing value and has no init_dist, so "
                "nothing says where it starts. Drop the leading gap, or give it an init_dist."
            )
        values = values[np.cumsum(~missing).reshape(missing.shape) - 1]
    first = values[_first(series)]
    given = GivenStartRV(signature="(n)->(n)" if op.ndim_supp > 1 else "()->()")
    # The parts of a walk have time as their first axis.
    first = first[None] if isinstance(op, timeseries.RandomWalkRV) else first
    _, start = given(first, rng=shared_rng(seed=0), return_next_rng=True)
    note = f"{rv.name} has no init_dist, so the likelihood is conditional on its start."
    return Change(note, {series: _with_start(series, start)})


def _latent(model: pm.Model, snapshot: Snapshot, rv: Variable) -> Change:
    initial = snapshot.starts[rv][_first(rv)]
    spread = _DEFAULT_SPREAD ** (
        1 / rv.owner.op.ndim_supp
    )  # A multivariate one has it as variance.
    start = pm.Normal.dist(0, spread, shape=initial.shape)
    start.name = unused_name(model, f"{rv.name}_start")
    note = (
        f"{rv.name} has no init_dist, so where it starts from is estimated, as {start.name}. Give "
        "it one to integrate over the start too."
    )
    # A step back from the first values is as likely as a step forward to them.
    before = _one_step_from(pt.specify_shape(rv[_first(rv)], initial.shape), rv)
    free, expressions = (
        FreeVariable(start, initval=initial),
        {start.name: before.reshape(initial.shape)},
    )
    changed = _with_start(rv, _one_step_from(start, rv))
    return Change(note, {rv: changed}, free=(free,), expressions=expressions)


def _one_step_from(start: Variable, series: Variable) -> Variable:
    """If the first value were itself a parameter, it could fit its observation without any noise.

    The likelihood would then have no bound.
    """
    op, inputs, shape = series.owner.op, series.owner.inputs, start.type.shape
    if isinstance(op, timeseries.AutoRegressiveRV):
        return pm.Normal.dist(start, inputs[1][..., None], shape=shape)
    if isinstance(op, timeseries.EulerMaruyamaRV):
        _, diffusion = op.sde_fn(start, *inputs[2:-1])
        return pm.Normal.dist(start, pt.sqrt(op.dt) * diffusion, shape=shape)
    spread = parameters(inputs[1])[-1]
    is_varying = spread.ndim == series.ndim + op.ndim_supp - 1 and not spread.type.broadcastable[0]
    spread = spread[:1] if is_varying else spread
    normal = pm.Normal if op.ndim_supp == 1 else pm.MvNormal
    return normal.dist(start, spread, shape=(1, *shape))
