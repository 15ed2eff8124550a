"""What the form of a distribution shows: its family and parts, and whether the user wrote it."""

import sys
from contextlib import suppress
from math import isqrt

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import AsymmetricLaplaceRV, FlatRV, HalfFlatRV, TruncatedNormalRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.discrete import DiscreteUniformRV
from pymc.distributions.distribution import (
    DiracDeltaRV,
    PartialObservedRV,
    SymbolicRandomVariable,
    support_point,
)
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.multivariate import LKJCorrRV, WishartRV, _LKJCholeskyCovRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile import FromFunctionOp
from pytensor.graph import Op, Variable, ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import TriangularRV, UniformRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType
from pytensor.xtensor.shape import Transpose
from pytensor.xtensor.vectorization import XRV

from ppmle.graph.analysis.nodes import is_real, number, operands
from ppmle.graph.named_dims import aligned, as_tensors, has_named_dims
from ppmle.graph.rebuilding import with_inputs_replaced
from ppmle.graph.special import BlackBox


def family(distribution: Variable) -> type[Op]:
    """The class of its Op, which is the same with and without named dims."""
    op = distribution.owner.op
    return type(op.core_op if isinstance(op, XRV) else op)


def is_improper(distribution: Variable) -> bool:
    return family(distribution) in (FlatRV, HalfFlatRV)


def is_over_covariances(distribution: Variable) -> bool:
    """Whether its values are covariance or correlation matrices, or their factors."""
    return family(distribution) in (LKJCorrRV, _LKJCholeskyCovRV, WishartRV)


def covariance_order(distribution: Variable, shape: tuple[int, ...]) -> int:
    """The order of the one matrix that a value of this shape is, or 0 if it is no such matrix."""
    if not is_over_covariances(distribution):
        return 0
    if family(distribution) is _LKJCholeskyCovRV:
        return isqrt(2 * shape[0]) if len(shape) == 1 else 0
    return shape[0] if len(shape) == 2 else 0


def has_given_ends(distribution: Variable) -> bool:
    """Whether its last two inputs are the ends of its support."""
    is_bounded = family(distribution) in (UniformRV, DiscreteUniformRV, TruncatedNormalRV)
    return is_bounded or isinstance(distribution.owner.op, TruncatedRV)


def components(distribution: Variable) -> list[Variable]:
    """The distributions that this one censors, mixes or masks."""
    node = distribution.owner
    if isinstance(node.op, CensoredRV | PartialObservedRV):
        return node.inputs[:1]
    return node.inputs[2:] if isinstance(node.op, _BaseMixtureRV) else []


def leaves(distribution: Variable) -> list[Variable]:
    """The components that have none of their own."""
    parts = components(distribution)
    return [leaf for part in parts for leaf in leaves(part)] if parts else [distribution]


def is_random(variable: Variable) -> bool:
    ops = (RandomVariable, SymbolicRandomVariable)
    return variable.owner is not None and isinstance(variable.owner.op, ops)


def parameters(distribution: Variable) -> list[Variable]:
    """Those of a plain family, in the order of its Op."""
    return list(distribution.owner.op.dist_params(distribution.owner))


def arguments(distribution: Variable) -> list[Variable]:
    """Its arguments and those of its components, without sizes and generators."""
    node = distribution.owner
    size = None
    if isinstance(node.op, TruncatedRV | CustomSymbolicDistRV):
        size = next(given for given in node.inputs if not isinstance(given.type, RandomType))
    elif isinstance(node.op, RandomVariable) or getattr(node.op, "extended_signature", None):
        size = node.op.size_param(node)
    found = []
    for given in node.inputs:
        if is_random(given):
            found += arguments(given)
        elif given is not size and isinstance(given.type, TensorType):
            found.append(given)
    return found


def is_discrete(distribution: Variable) -> bool:
    """Whether it was declared on the whole numbers, whatever dtype PyMC gave to its draws."""
    return all(
        is_discrete(untruncated(leaf))
        if isinstance(leaf.owner.op, TruncatedRV)
        else _is_whole_point(leaf) or not is_real(leaf)
        for leaf in leaves(distribution)
    )


def untruncated(truncated: Variable) -> Variable:
    """The distribution that a ``TruncatedRV`` cuts off at its last two inputs."""
    node = truncated.owner
    return node.op.base_rv_op.make_node(*node.inputs[:-2]).default_output()


def _is_whole_point(leaf: Variable) -> bool:
    point = number(leaf.owner.inputs[-1]) if isinstance(leaf.owner.op, DiracDeltaRV) else None
    return point is not None and point.is_integer()


def censoring_limits(distribution: Variable) -> list[Variable]:
    own = distribution.owner.inputs[1:] if isinstance(distribution.owner.op, CensoredRV) else []
    return [*own, *(limit for part in components(distribution) for limit in censoring_limits(part))]


def atoms(distribution: Variable) -> list[Variable]:
    """The values at which a continuous distribution may have a point mass."""
    points = [leaf for leaf in leaves(distribution) if isinstance(leaf.owner.op, DiracDeltaRV)]
    return [*censoring_limits(distribution), *(leaf.owner.inputs[-1] for leaf in points)]


def centres(distribution: Variable) -> list[Variable]:
    """A value in the bulk of each component, and at its kink if it has one."""
    found = []
    for leaf in leaves(distribution):
        op = leaf.owner.op
        if isinstance(op, AsymmetricLaplaceRV | TriangularRV):
            kink = leaf.owner.inputs[-1 if isinstance(op, AsymmetricLaplaceRV) else -2]
            found.append(pt.broadcast_to(kink, leaf.shape))
        elif isinstance(op, TruncatedRV):
            base, (lower, upper) = untruncated(leaf), leaf.owner.inputs[-2:]
            found += [pt.clip(centre, lower, upper) for centre in centres(base)] or [lower, upper]
        elif not is_user_defined(op):
            found.append(support_point(leaf))
    return found


def plain_distribution(distribution: Variable) -> tuple[Variable, tuple[int, ...]]:
    """The distribution without any transposition, and the declared axis of each of its axes."""
    if not has_named_dims(distribution):
        return _untransposed(as_tensors([distribution])[0])
    plain, dims = _without_dims(distribution)
    return plain, tuple(map(distribution.type.dims.index, dims))


def _without_dims(distribution: Variable) -> tuple[Variable, list[str]]:
    # Importing pymc.dims changes PyMC's rewrites, and a model that gets here has already done so.
    from pymc.dims.distributions.censored import DimCensoredRV

    if inner := operands(distribution, Transpose):
        return _without_dims(inner[0])
    if not (inputs := operands(distribution, DimCensoredRV)):
        plain, axes = _untransposed(as_tensors([distribution])[0])
        return plain, [distribution.type.dims[axis] for axis in axes]
    base, dims = _without_dims(inputs[0])
    dims = [*(dim for dim in distribution.type.dims if dim not in dims), *dims]
    limits = [aligned(limit, dims) for limit in inputs[1:3]]
    return pm.Censored.dist(base, *as_tensors(limits)), dims


def _untransposed(distribution: Variable) -> tuple[Variable, tuple[int, ...]]:
    axes = range(distribution.type.ndim)
    if (inner := operands(distribution, DimShuffle)) and distribution.owner.op.is_transpose:
        return inner[0], tuple(map(distribution.owner.op.new_order.index, axes))
    return distribution, tuple(axes)


def is_user_defined(op: Op) -> bool:
    """Whether the density of this distribution is not PyMC's own work."""
    op = op.base_rv_op if isinstance(op, TruncatedRV) else op
    is_library = type(op).__module__.partition(".")[0] in ("pymc", "pytensor")
    is_random = isinstance(op, RandomVariable | SymbolicRandomVariable)
    # Importing pymc.dims changes PyMC's rewrites, and a model that uses it has already done so.
    if dims := sys.modules.get("pymc.dims.distributions.core"):
        is_random |= isinstance(op, dims.DimSymbolicRandomVariable)
    return isinstance(op, CustomDistRV | CustomSymbolicDistRV) or (is_random and not is_library)


def has_user_defined_part(distribution: Variable) -> bool:
    return any(v.owner and is_user_defined(v.owner.op) for v in ancestors([distribution]))


def is_black_box(op: Op) -> bool:
    """Whether it runs the user's own Python, which can read arrays that no graph shows."""
    package = type(op).__module__.partition(".")[0]
    return isinstance(op, FromFunctionOp | BlackBox) or package not in ("pymc", "pytensor", "ppmle")


def user_densities(model: pm.Model) -> list[Variable]:
    """The log densities that run the user's own code, as graphs.

    Only these show which data that code reads. They are derived again for each fit, because
    what a function closes over can change in between.
    """
    # PyMC would rewrite the parents as well, and logs the rewrites that fail on some of them.
    found, parents = [], {rv: rv.type() for rv in model.basic_RVs}
    for rv in model.basic_RVs:
        rv = rv.owner.inputs[0] if isinstance(rv.owner.op, PartialObservedRV) else rv
        if has_user_defined_part(rv):
            # A variable with no density is refused later, if the fit turns out to need one.
            with suppress(NotImplementedError, RuntimeError):
                found.append(pm.logp(with_inputs_replaced(rv, parents), rv.type(), warn_rvs=False))
    return found
