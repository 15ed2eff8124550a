"""Reads what a user gives as a prior: a ``.dist()``, an expression of one, or a ``bambi.Prior``."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors, vectorize_graph
from pytensor.graph.traversal import walk
from pytensor.tensor.random.type import RandomType

from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.analysis.ranges import value_range
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.named_dims import as_tensors, has_named_dims
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.rewrites.library import with_shapes_inferred
from ppmle.model.bambi import distribution_of, is_bambi_prior
from ppmle.model.data.snapshot import with_own_constants
from ppmle.model.families import is_random
from ppmle.model.reader import ModelGraph
from ppmle.model.roles import free_variables_in
from ppmle.model.support.charts import Limits, full_limits
from ppmle.model.support.prior_bounds import BoundsReader, fixed

# Functions that may turn round, or jump, where their argument is zero.
_TURNING = (ps.Abs, ps.Sqr, ps.Pow, ps.Reciprocal, ps.TrueDiv)


def is_prior(value: Any) -> bool:
    """Whether it is a ``.dist()``, an expression of one, an LKJ's tuple or a ``bambi.Prior``."""
    if isinstance(value, Variable):
        return bool(generators([value]))
    return is_bambi_prior(value) or _packed_factor(value) is not None


def _packed_factor(value: Any) -> Variable | None:
    """``LKJCholeskyCov.dist`` returns three functions of the variable that a model declares."""
    if not (isinstance(value, tuple) and value and all(isinstance(v, Variable) for v in value)):
        return None
    nodes = nodes_of(value, _LKJCholeskyCovRV)
    return nodes[0].default_output() if len(nodes) == 1 else None


def read_prior(graph: ModelGraph, key: str, value: Any) -> Variable:
    """The prior as a tensor, which later edits to the user's arrays leave alone."""
    if is_bambi_prior(value):
        value = _from_bambi(key, value)
    elif (packed := _packed_factor(value)) is not None:
        value = packed
    elif isinstance(value, Variable) and has_named_dims(value):
        value = _without_dims(graph, key, value)
    if not (isinstance(value, Variable) and sources(value, graph.substitutes)):
        shown = getattr(value, "__name__", None) or repr(value)
        raise ModelError(
            f"priors: {key} needs a distribution such as pm.Normal.dist(0, 1), not {shown}."
        )
    foreign = {
        v: pt.constant(v.get_value(), name=v.name)
        for v in ancestors([value], blockers=graph.substitutes)
        if isinstance(v, SharedVariable) and v not in graph.data
        if not isinstance(v.type, RandomType)
    }
    # The model's variables must stay themselves, and a copy of their constants would copy them.
    own = {v: v for v in graph.substitutes}
    if own.keys().isdisjoint(ancestors([value])):
        return with_own_constants(rebuild([value], replace=foreign))[0]
    return rebuild([value], replace=own | foreign)[0]


def _without_dims(graph: ModelGraph, key: str, prior: Variable) -> Variable:
    """Lowering it would copy any variable of the model, and forget which axis is which."""
    if prior.ndim > 1 or free_variables_in(graph.model, [prior]):
        raise ModelError(f"priors: give the prior on {key} from pymc itself, not from pymc.dims.")
    return as_tensors([prior])[0]


def _from_bambi(key: str, prior: Any) -> Variable:
    try:
        distribution = distribution_of(prior)
    except (TypeError, ValueError) as error:
        raise ModelError(f"priors: the prior on {key} cannot be built: {error}") from None
    if distribution is None:
        raise ModelError(
            f"priors: the prior on {key} has priors of its own, which would add parameters. "
            "Declare it in the model, and compare the two models."
        )
    return distribution


def sources(prior: Variable, known: Container[Variable] = ()) -> list[Variable]:
    """The distributions that it is, or is an expression of, other than the ``known`` variables."""

    def beneath(v: Variable) -> list[Variable]:
        return [] if v in known or v.owner is None or is_random(v) else v.owner.inputs

    return [v for v in walk([prior], beneath) if is_random(v) and v not in known]


def repeated(prior: Variable, shape: Sequence[int], known: Container[Variable] = ()) -> Variable:
    """Independent copies of the prior, along new leading axes."""
    copies = {v: change_dist_size(v, tuple(shape), expand=True) for v in sources(prior, known)}
    return copies[prior] if prior in copies else vectorize_graph(prior, copies)


def fitted_to(graph: ModelGraph, key: str, prior: Variable, shape: tuple[int, ...]) -> Variable:
    """The prior for an array of this shape, repeated over any axes that it lacks."""
    own = shape_of_prior(graph, key, prior)
    if own == shape:
        return prior
    extra = len(shape) - len(own)
    if extra > 0 and own == shape[extra:]:
        return repeated(prior, shape[:extra], graph.substitutes)
    is_elementwise = is_random(prior) and prior.owner.op.ndim_supp == 0
    if is_elementwise and extra >= 0 and all(map(_stretches, own, shape[extra:])):
        return change_dist_size(prior, shape)
    wanted = f"has shape {shape}" if shape else "is a single number"
    raise ModelError(f"priors: {key} {wanted}, but the prior given for it has shape {own}.")


def _stretches(length: int, wanted: int) -> bool:
    return length in (1, wanted)


def shape_of_prior(graph: ModelGraph, key: str, prior: Variable) -> tuple[int, ...]:
    if None not in prior.type.shape:
        return tuple(prior.type.shape)
    [stated] = as_tensors(rebuild([prior], replace=graph.substitutes))
    try:
        return tuple(map(int, evaluate(with_shapes_inferred([stated.shape]), graph.at_anchor)[0]))
    except IMPOSSIBLE as error:
        raise ModelError(f"priors: the prior on {key} has no shape: {error}") from None


def support(graph: ModelGraph, prior: Variable, shape: tuple[int, ...]) -> Limits:
    """The least and greatest value of each element, whatever the other parameters are."""
    model, initial = graph.model, graph.space.layout.split(graph.initial)
    starts = {model[name]: value for name, value in initial.items()}
    reader = BoundsReader(graph.substitutes, graph.at_anchor, list(graph.space.inputs), starts)

    def ends(rv: Variable) -> Limits:
        own = shape_of_prior(graph, "", rv)
        with np.errstate(all="ignore"):
            return full_limits(own, *fixed(reader.bounds(rv, np.ones(own, rv.dtype))))

    ranges = {rv: ends(rv) for rv in sources(prior, graph.substitutes)}
    if prior in ranges:
        return ranges[prior]
    spans_zero = any(((lower < 0) & (upper > 0)).any() for lower, upper in ranges.values())
    has_parents = not starts.keys().isdisjoint(ancestors([prior], blockers=ranges))
    if len(ranges) == 1 and not has_parents and not (spans_zero and _may_turn(prior, ranges)):
        [(rv, pair)] = ranges.items()
        images = [rebuild([prior], replace={rv: pt.constant(end)})[0] for end in pair]
        first, second = evaluate(images, graph.data)
        if not np.isnan([first, second]).any():
            return full_limits(shape, np.minimum(first, second), np.maximum(first, second))
    hulls = {rv: (lower.min(), upper.max()) for rv, (lower, upper) in ranges.items()}
    return full_limits(shape, *value_range(prior, hulls))


def _may_turn(prior: Variable, ranges: dict[Variable, Limits]) -> bool:
    opaque = rebuild([prior], replace={rv: rv.type() for rv in ranges})
    return bool(nodes_of(opaque, _TURNING))
