"""The log density of one observed variable, Potential or prior, as a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import pymc as pm
from pymc.distributions import timeseries
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.mixture import MixtureRV
from pymc.logprob.basic import conditional_logp
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from ppmle.errors import ModelError
from ppmle.model.graph.stabilise import stabilise
from ppmle.model.missing import complete_case_logp, complete_rows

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

    @property
    def n_rows(self) -> int:
        return prod(self.shape)

    @property
    def is_divisible(self) -> bool:
        """Whether the rows are separate observations, rather than one density for them all."""
        if self.distribution is None:
            return self.shape != ()
        is_counts = not self.distribution.type.dtype.startswith("float")
        return self.shape != () or is_counts or prod(self.observed_shape) == 1

    @property
    def nobs(self) -> int | None:
        """Rows, or points of a series. Unknown for a Potential that is one number."""
        if self.distribution is None:
            return self.n_rows if self.is_divisible else None
        if not self.is_divisible or isinstance(self.distribution.owner.op, _SERIES):
            return prod(self.observed_shape[: len(self.shape) + 1])
        return self.n_rows

    @property
    def is_mixture(self) -> bool:
        """Whether it mixes components of one kind, whose maxima come in numbers."""
        if self.distribution is None:
            return False
        mixtures = [
            v.owner
            for v in ancestors([self.distribution])
            if v.owner and isinstance(v.owner.op, MixtureRV)
        ]
        point_mass = pm.distributions.distribution.DiracDeltaRV
        return any(
            not any(isinstance(part.owner.op, point_mass) for part in node.inputs[2:])
            for node in mixtures
        )


def log_density(name: str, distribution: Variable, values: Sequence[Variable]) -> Variable:
    """The stabilised log density of a variable, given a value for each output of its node."""
    try:
        logp = _derived(distribution, values)
    except (NotImplementedError, RuntimeError) as error:
        raise ModelError(f"PyMC has no log density for {name}: {error}") from None
    [logp] = stabilise(as_tensors([logp]))
    return without_randomness(name, logp)


def without_randomness(name: str, logp: Variable) -> Variable:
    if _is_random(logp):
        # Some densities mention a random variable only for its shape.
        logp = rewrite_graph(logp, include=("ShapeOpt", "canonicalize"), clone=True)
    if _is_random(logp):
        raise ModelError(
            f"The log density of {name} is random: it involves a simulator, a variable made with "
            ".dist(), or one from another model."
        )
    return logp


def as_tensors(graphs: Sequence[Variable]) -> list[Variable]:
    """The graphs in plain tensors, if any part of them has the named dims of ``pymc.dims``."""
    if not any(hasattr(variable.type, "dims") for variable in ancestors(graphs)):
        return list(graphs)
    plain = [graph.values if hasattr(graph.type, "dims") else graph for graph in graphs]
    lowered = rewrite_graph(plain, include=("lower_xtensor",), clone=True)
    return rewrite_pregrad(lowered)


def _derived(distribution: Variable, values: Sequence[Variable]) -> Variable:
    node = distribution.owner
    if isinstance(node.op, PartialObservedRV):
        if (rows := complete_rows(distribution)) is not None:
            return complete_case_logp(distribution, values[0], rows)
        return conditional_logp(dict(zip(node.outputs, values, strict=True)))[
            values[distribution.index]
        ]
    return pm.logp(distribution, values[0], warn_rvs=False)


def _is_random(graph: Variable) -> bool:
    return any(isinstance(variable.type, RandomType) for variable in ancestors([graph]))
