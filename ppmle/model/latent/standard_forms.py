"""Distributions as a location plus a scaled standard variable.

In that form a scale of zero is an ordinary point, where the density itself would be singular.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import SkewNormalRV
from pymc.distributions.multivariate import MvStudentTRV, ZeroSumNormalRV
from pymc.distributions.timeseries import RandomWalkRV
from pytensor.graph import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import (
    CauchyRV,
    GumbelRV,
    LaplaceRV,
    LogisticRV,
    LogNormalRV,
    MvNormalRV,
    NormalRV,
    StudentTRV,
)

from ppmle.arrays import Indices, Matrix
from ppmle.graph.analysis.nodes import core_op, is_padding, number, operands
from ppmle.graph.named_dims import has_named_dims
from ppmle.model.families import family, parameters

type Map = Callable[[Variable], Variable]

# Where each family keeps its location and scale among its parameters.
LOCATION_AND_SCALE = {
    **dict.fromkeys((NormalRV, CauchyRV, LogisticRV, LaplaceRV, GumbelRV, SkewNormalRV), (0, 1)),
    StudentTRV: (1, 2),
}
LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_JITTER = 1e-100  # Lets a covariance with a variance of exactly zero be factored.
_LARGEST_Z = 8.0  # Further out, a normal probability rounds to one.


class LocationScale(NamedTuple):
    """The variable is ``location + scale(z)``, where z has the log density ``density(z)``."""

    location: Variable
    scale: Map
    density: Map

    def value(self, z: Variable) -> Variable:
        return self.scale(z) if number(self.location) == 0 else self.location + self.scale(z)


def standard_normal(z: Variable) -> Variable:
    return -0.5 * pt.sqr(z) - LOG_ROOT_TWO_PI


def scale_of(rv: Variable) -> Variable | None:
    """The scale of a univariate location-scale family."""
    if (positions := LOCATION_AND_SCALE.get(family(rv))) is None:
        return None
    return rv.owner.inputs[-1] if has_named_dims(rv) else parameters(rv)[positions[1]]


def location_scale(distribution: Variable) -> LocationScale | None:
    """The standard form, in which ``scale`` is linear, or None if the family has none."""
    kind = family(distribution)
    if kind is MvNormalRV:
        mean, cov = parameters(distribution)
        return LocationScale(mean, _by_factor_of(cov), standard_normal)
    if kind is MvStudentTRV:
        nu, mean, cov = parameters(distribution)
        return LocationScale(mean, _by_factor_of(cov), lambda z: _standard_multivariate_t(z, nu))
    if kind not in LOCATION_AND_SCALE or kind is LaplaceRV:
        return None
    given, (first, second) = parameters(distribution), LOCATION_AND_SCALE[kind]
    location, scale = given[first], given[second]
    if kind is NormalRV:
        return LocationScale(location, scaled_by(scale), standard_normal)
    given[first], given[second] = pt.constant(0.0, dtype=float), pt.constant(1.0, dtype=float)
    node = distribution.owner
    unit = node.op.make_node(node.op.rng_param(node), None, *given).default_output()
    return LocationScale(location, scaled_by(scale), lambda z: pm.logp(unit, z, warn_rvs=False))


def from_normal(distribution: Variable, z: Variable) -> Variable | None:
    """The variable as a curved function of a standard normal one, for the families that need it."""
    if family(distribution) is LogNormalRV:
        location, scale = parameters(distribution)
        return pt.exp(location + scaled_by(scale)(z))
    if family(distribution) is LaplaceRV:
        # Its own density has a kink at the mode and no curvature elsewhere.
        location, scale = parameters(distribution)
        sign = pt.switch(z < 0, -1.0, 1.0)
        quantile = sign * (pt.sqr(z) / 2 - pt.log(pt.erfcx(sign * z / np.sqrt(2))))
        return location + scaled_by(scale)(quantile)
    return None


def from_independent_normals(distribution: Variable, z: Variable) -> Variable | None:
    """A new draw of the variable as a function of standard normals, or None if it has none."""
    kind, op = family(distribution), distribution.owner.op
    if kind in (NormalRV, MvNormalRV) and (form := location_scale(distribution)):
        return form.value(z)
    if kind is ZeroSumNormalRV:
        # A new group departs from the mean of the fitted ones, which has a variance too.
        return scaled_by(parameters(distribution)[0])(z) * np.sqrt(1 + 1 / z.type.shape[-1])
    if isinstance(op, RandomWalkRV) and op.ndim_supp == 1:
        origin, step = distribution.owner.inputs[:2]
        first = from_independent_normals(origin, z[..., 0])
        steps = from_independent_normals(step, z[..., 1:])
        if first is None or steps is None:
            return None
        return pt.concatenate([first[..., None], steps], axis=-1).cumsum(axis=-1)
    if (value := from_normal(distribution, z)) is not None:
        return value
    try:
        level = pt.erfc(-pt.clip(z, -_LARGEST_Z, _LARGEST_Z) / np.sqrt(2)) / 2
        return pm.icdf(distribution, level, warn_rvs=False)
    except NotImplementedError:
        return None


def scaled_by(scale: Variable) -> Map:
    if number(scale) == 1:
        return lambda z: z
    return lambda z: pt.switch(scale < 0, np.nan, scale) * z


def zero_sum(z: Variable, axis: int, length: int) -> Variable:
    """An orthonormal map onto ``length`` values that sum to zero, with few terms in each."""
    columns, weights = _haar_basis(length)
    return pt.moveaxis((pt.moveaxis(z, axis, -1)[..., columns] * weights).sum(-1), -1, axis)


def _haar_basis(length: int) -> tuple[Indices, Matrix]:
    """For each element, the contrasts between halves that involve it, and its weights in them."""
    depth = max(int(np.ceil(np.log2(length))), 1)
    columns, weights = np.zeros((length, depth), dtype=np.intp), np.zeros((length, depth))
    spans = [(0, length, 0)]
    for column, (start, stop, level) in enumerate(spans):
        middle = (start + stop) // 2
        left, right = middle - start, stop - middle
        columns[start:stop, level:] = column
        weights[start:middle, level] = np.sqrt(right / (left * (left + right)))
        weights[middle:stop, level] = -np.sqrt(left / (right * (left + right)))
        spans += [(a, b, level + 1) for a, b in ((start, middle), (middle, stop)) if b - a > 1]
    return columns, weights


def _by_factor_of(cov: Variable) -> Map:
    while is_padding(cov) and cov.owner.inputs[0].ndim >= 2:
        cov = cov.owner.inputs[0]
    factor = _factor(cov)
    if factor.ndim == 2:
        return lambda z: pt.dot(z, factor.T)
    return lambda z: (factor * z[..., None, :]).sum(-1)


def _factor(cov: Variable) -> Variable:
    """A square root of a covariance: the Cholesky factor that it was made from, if any."""
    if cov.owner and isinstance(core_op(cov.owner), Dot):
        left, right = cov.owner.inputs
        is_square = left.type.shape[-1] == left.type.shape[-2]
        is_square &= bool(left.type.shape[-1] or getattr(left.tag, "lower_triangular", False))
        is_gram = operands(right, DimShuffle) == [left] and right.owner.op == left.mT.owner.op
        if is_gram and is_square:
            return left
    return pt.linalg.cholesky(cov + _JITTER * pt.eye(cov.shape[-1]))


def _standard_multivariate_t(z: Variable, nu: Variable) -> Variable:
    half = z.shape[-1] / 2
    constant = pt.gammaln(nu / 2 + half) - pt.gammaln(nu / 2) - half * pt.log(nu * np.pi)
    return constant - (nu / 2 + half) * pt.log1p(pt.sqr(z).sum(-1) / nu)
