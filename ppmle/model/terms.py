"""The log density of one observed variable, Potential or prior, as a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import timeseries
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.basic import conditional_logp
from pytensor.graph import Apply, Variable

from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.analysis.nodes import REARRANGING, nodes_of, number, stripped
from ppmle.graph.named_dims import as_tensors
from ppmle.graph.rebuilding import building
from ppmle.graph.rewrites.library import with_shapes_inferred
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.model.data.missing import complete_rows, missing_cells, rows_logp
from ppmle.model.data.snapshot import with_own_constants
from ppmle.model.families import is_discrete
from ppmle.model.restating.series_starts import given_steps

_SERIES = (
    timeseries.AutoRegressiveRV,
    timeseries.EulerMaruyamaRV,
    timeseries.GARCH11RV,
    timeseries.RandomWalkRV,
)


@dataclass(frozen=True, eq=False)
class Term:
    """One summand of the log-likelihood: ``logp`` has an element for each of its rows."""

    name: str
    logp: Variable
    shape: tuple[int, ...]
    # The random variable, with its parameters as graphs of the coordinates. None for a Potential.
    distribution: Variable | None
    # The graph input that holds the data, and their shape. None for a Potential or a prior.
    observed: Variable | None = None
    observed_shape: tuple[int, ...] = ()

    @cached_property
    def n_rows(self) -> int:
        return prod(self.shape)

    @property
    def definition(self) -> Variable:
        """What the model states: the distribution, or a Potential's log density."""
        return self.logp if self.distribution is None else self.distribution

    @property
    def is_divisible(self) -> bool:
        """Whether the rows are separate observations, rather than one density for them all."""
        if self.shape != () or (rv := self.distribution) is None:
            return self.shape != ()
        is_one_count_vector = _core_ndim(rv) > 0 and is_discrete(rv)
        return prod(self.observed_shape) == 1 or is_one_count_vector

    @cached_property
    def nobs(self) -> int | None:
        """Rows, or points of a series. Unknown for a total whose data do not show their rows."""
        if self.distribution is None:
            return self.n_rows if self.is_divisible else None
        whole, seen = self.distribution, None
        if self.observed is not None and isinstance(whole.owner.op, PartialObservedRV):
            whole, seen = whole.owner.inputs[0], ~missing_cells(whole)
        shape = self.observed_shape if seen is None else seen.shape
        is_series = not self.is_divisible or isinstance(whole.owner.op, _SERIES)
        if not self.is_divisible and _core_ndim(whole) == 0 and sum(n > 1 for n in shape) > 1:
            return None
        given = given_steps(whole) * self.n_rows
        if seen is None:
            return prod(shape[: len(self.shape) + 1]) - given if is_series else self.n_rows
        row_ndim = seen.ndim - _core_ndim(whole) + is_series
        return int(seen.any(axis=tuple(range(row_ndim, seen.ndim))).sum()) - given

    @cached_property
    def is_mixture(self) -> bool:
        """Whether it mixes components of one kind, whose maxima come in numbers."""
        return any(
            not any(isinstance(part.owner.op, DiracDeltaRV) for part in parts)
            for parts in self.components
        )

    @property
    def components(self) -> list[list[Variable]]:
        """Those of each mixture in it: one variable for each, or one that holds them all."""
        mixed = [] if self.distribution is None else nodes_of([self.distribution], MixtureRV)
        return [node.inputs[2:] for node in mixed]


def row_shape(
    distribution: Variable, shape: tuple[int, ...], observed_shape: tuple[int, ...]
) -> tuple[int, ...]:
    """The shape of the rows of a log density that PyMC gives in this shape.

    PyMC pads a custom density's parameters to the data's dimensions, and flattens the density
    of a variable with gaps. The axes of length 1 that either leaves are no rows.
    """
    if isinstance(distribution.owner.op, PartialObservedRV):
        is_one_draw = missing_cells(distribution).ndim == _core_ndim(distribution)
        return () if is_one_draw and shape == (1,) else shape
    if shape == observed_shape[: len(observed_shape) - _core_ndim(distribution)]:
        return shape
    return tuple(n for n in shape if n != 1)


def _core_ndim(distribution: Variable) -> int:
    """How many axes one draw has."""
    op = distribution.owner.op
    return len(op.core_dims) if hasattr(op, "core_dims") else getattr(op, "ndim_supp", None) or 0


def log_density(name: str, distribution: Variable, values: Sequence[Variable]) -> Variable:
    """The stabilised log density of a variable, given a value for each output of its node."""
    try:
        with building():
            logp = _derived(distribution, values)
    except (NotImplementedError, RuntimeError, IndexError) as error:
        raise ModelError(f"PyMC has no log density for {name}: {error}") from None
    return with_own_constants(evaluable(name, [logp]))[0]


def evaluable(name: str, graphs: Sequence[Variable]) -> list[Variable]:
    """Graphs that are derived from this variable: stabilised, in plain tensors, and not random."""
    stable = stabilise(as_tensors(graphs))
    # Some densities mention a random variable only for its shape.
    found = [with_shapes_inferred([g])[0] if generators([g]) else g for g in stable]
    if generators(found):
        raise ModelError(
            f"The log density of {name} is random: it involves a simulator, a variable made with "
            ".dist(), or one from another model."
        )
    return found


def _derived(distribution: Variable, values: Sequence[Variable]) -> Variable:
    node = distribution.owner
    if isinstance(node.op, PartialObservedRV):
        if (rows := complete_rows(distribution)) is not None:
            own = ~rows if distribution.index else rows
            return rows_logp(distribution, values[distribution.index], own)
        logps = conditional_logp(dict(zip(node.outputs, values, strict=True)))
        return logps[values[distribution.index]]
    if isinstance(node.op, CensoredRV) and (late := _after_late_entry(node, values[0])) is not None:
        return late
    return pm.logp(distribution, values[0], warn_rvs=False)


def _after_late_entry(node: Apply, value: Variable) -> Variable | None:
    """A lifetime that is truncated on the left and censored on the right, by its survival function.

    PyMC takes 1 less the truncated distribution function, which has no digits left in the tail.
    """
    truncated, first, end = node.inputs
    if not isinstance(truncated.owner.op, TruncatedRV) or is_discrete(truncated):
        return None
    *inputs, entry, last = truncated.owner.inputs
    if not (_is_always(first, -np.inf) and _is_always(last, np.inf)):
        return None
    life = truncated.owner.op.base_rv_op.make_node(*inputs).default_output()
    seen = pm.logp(pm.Censored.rv_op(life, first, end), value, warn_rvs=False)
    entered = pm.logccdf(life, pt.full_like(value, entry, dtype="float64"), warn_rvs=False)
    return pt.switch(value < entry, pt.switch(pt.eq(value, end), 0.0, -np.inf), seen - entered)


def _is_always(bound: Variable, value: float) -> bool:
    return number(stripped(bound, REARRANGING)) == value
