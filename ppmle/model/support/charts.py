"""Coordinates in which each kind of support is a box.

A search can then stop exactly on an edge, which it never could through a log transform.
Saved fits hold such coordinates: a change to a chart must raise ``io.schema.COORDINATES``.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from ppmle.arrays import Array
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.special import stop_gradient

type Limits = tuple[Array, Array]


class Chart(Protocol):
    """A map from a box onto the values that a variable can take."""

    @property
    def box(self) -> Limits:
        """The bounds of the coordinates, in the coordinates' shape."""

    @property
    def limits(self) -> Limits:
        """The range of each element of the variable."""

    def natural(self, x: Variable) -> Variable:
        """The variable as a graph of its coordinates."""

    def coordinates(self, value: Array, known: Values) -> Array:
        """The inverse map, given the data and the coordinates of earlier variables."""

    def log_jacobian(self, x: Variable) -> Variable:
        """Summed, it turns PyMC's density of the variable into that of the coordinates.

        A constant is left out.
        """


def full_limits(shape: tuple[int, ...], lower: Any, upper: Any) -> Limits:
    return np.full(shape, lower, dtype=float), np.full(shape, upper, dtype=float)


@dataclass(frozen=True)
class Interval:
    """Each element between its own fixed bounds: the coordinates are the elements."""

    lower: Array
    upper: Array

    @property
    def box(self) -> Limits:
        return self.lower, self.upper

    limits = box

    def natural(self, x: Variable) -> Variable:
        return x

    def coordinates(self, value: Array, known: Values) -> Array:
        return value

    def log_jacobian(self, x: Variable) -> Variable:
        return pt.zeros(())


class Integers(Interval):
    """Whole numbers between bounds."""

    def natural(self, x: Variable) -> Variable:
        return pt.round(x, mode="half_to_even").astype("int64")


class CholeskyFactor(Interval):
    """The packed factor of a covariance matrix, which is singular on the edge."""


class Angle(Interval):
    """A free coordinate, wrapped onto (-π, π]."""

    def natural(self, x: Variable) -> Variable:
        return x - 2 * np.pi * pt.ceil((x - np.pi) / (2 * np.pi))


@dataclass(frozen=True)
class MovingInterval:
    """Bounds set by other parameters: the coordinate is the share, or distance, from one."""

    origin: Variable
    span: Variable
    box: Limits
    limits: Limits

    def natural(self, x: Variable) -> Variable:
        return self.origin + self.span * x

    def coordinates(self, value: Array, known: Values) -> Array:
        origin, span = evaluate([self.origin, self.span], known)
        return (value - origin) / span

    def log_jacobian(self, x: Variable) -> Variable:
        return pt.broadcast_to(pt.log(pt.abs(self.span)), x.type.shape)


@dataclass(frozen=True)
class Ordered:
    """The first element, then the gaps; between two bounds, shares of the room that is left."""

    shape: tuple[int, ...]
    lower: float
    upper: float
    ascending: bool

    @property
    def limits(self) -> Limits:
        return full_limits(self.shape, self.lower, self.upper)

    @property
    def box(self) -> Limits:
        if self._enclosed:
            return full_limits(self.shape, 0, 1)
        lower, upper = full_limits(self.shape, 0, np.inf)
        lower[..., 0] = -self.upper if self._mirrored else self.lower
        return lower, upper

    def natural(self, x: Variable) -> Variable:
        if self._enclosed:
            rising = self.upper - (self.upper - self.lower) * _running_product(1 - x)
        else:
            total = pt.cumsum(x, axis=-1)
            rising = -total[..., ::-1] if self._mirrored else total
        return rising if self.ascending else rising[..., ::-1]

    def coordinates(self, value: Array, known: Values) -> Array:
        rising = value if self.ascending else value[..., ::-1]
        if self._enclosed:
            gaps = np.diff(rising, prepend=self.lower)
            return _share(gaps, self.upper - rising + gaps)
        return np.diff(-rising[..., ::-1] if self._mirrored else rising, prepend=0)

    def log_jacobian(self, x: Variable) -> Variable:
        return _log_sticks_left(x) if self._enclosed else pt.zeros(())

    @property
    def _enclosed(self) -> bool:
        return bool(np.isfinite(self.lower) and np.isfinite(self.upper))

    @property
    def _mirrored(self) -> bool:
        return bool(np.isfinite(self.upper))


@dataclass(frozen=True)
class Simplex:
    """Stick breaking: each coordinate is a cell's share of what the earlier cells left."""

    shape: tuple[int, ...]
    axis: int = -1

    @property
    def limits(self) -> Limits:
        return full_limits(self.shape, 0, 1)

    @property
    def box(self) -> Limits:
        *batch, cells = np.moveaxis(np.empty(self.shape), self.axis, -1).shape
        return full_limits((*batch, cells - 1), 0, 1)

    def natural(self, x: Variable) -> Variable:
        one = np.ones((*x.type.shape[:-1], 1))
        left = pt.concatenate([one, _running_product(1 - x)], axis=-1)
        return pt.moveaxis(left * pt.concatenate([x, one], axis=-1), -1, self.axis)

    def coordinates(self, value: Array, known: Values) -> Array:
        cells = np.moveaxis(value, self.axis, -1)
        return _share(cells, np.cumsum(cells[..., ::-1], axis=-1)[..., ::-1])[..., :-1]

    def log_jacobian(self, x: Variable) -> Variable:
        return _log_sticks_left(x)


@dataclass(frozen=True)
class ZeroSum:
    """All elements but the last along each axis, which is minus the sum of the others."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def limits(self) -> Limits:
        return full_limits(self.shape, -np.inf, np.inf)

    @property
    def box(self) -> Limits:
        return full_limits(self.coordinates(np.empty(self.shape), {}).shape, -np.inf, np.inf)

    def natural(self, x: Variable) -> Variable:
        for axis in self.axes:
            x = pt.concatenate([x, -x.sum(axis, keepdims=True)], axis=axis)
        return x

    def coordinates(self, value: Array, known: Values) -> Array:
        for axis in self.axes:
            value = np.delete(value, -1, axis)
        return value

    def log_jacobian(self, x: Variable) -> Variable:
        return pt.zeros(())


@dataclass(frozen=True)
class CovarianceMatrix:
    """A positive semidefinite matrix, by its packed Cholesky factor."""

    shape: tuple[int, ...]

    @property
    def limits(self) -> Limits:
        return full_limits(self.shape, np.where(np.eye(self.shape[-1]), 0, -np.inf), np.inf)

    @property
    def box(self) -> Limits:
        return packed_cholesky(self.shape[:-2], self.shape[-1]).box

    def natural(self, x: Variable) -> Variable:
        factor = pt.zeros(self.shape)[..., *np.tril_indices(self.shape[-1])].set(x)
        return factor @ factor.mT

    def coordinates(self, value: Array, known: Values) -> Array:
        if not (np.isfinite(value).all() and np.linalg.eigvalsh(value).min() > 0):
            return np.full_like(self.box[0], np.nan)
        return np.linalg.cholesky(value)[..., *np.tril_indices(self.shape[-1])]

    def log_jacobian(self, x: Variable) -> Variable:
        diagonal = np.flatnonzero(np.equal(*np.tril_indices(self.shape[-1])))
        return np.arange(diagonal.size, 0, -1) * pt.log(x[..., diagonal])


@dataclass(frozen=True)
class CorrelationFactor:
    """The Cholesky factor of a correlation matrix: each row a unit vector, given by its angles."""

    shape: tuple[int, ...]

    @property
    def limits(self) -> Limits:
        return full_limits(self.shape, np.where(np.eye(self.shape[-1]), 0, -1), 1)

    @property
    def box(self) -> Limits:
        return full_limits((*self.shape[:-2], self._below[0].size), 0, np.pi)

    def natural(self, x: Variable) -> Variable:
        angles = pt.specify_shape(pt.zeros(self.shape)[..., *self._below].set(x), self.shape)
        # sin(π) is not quite zero, so take the sine of the nearer end.
        nearer = pt.switch(stop_gradient(angles) > np.pi / 2, np.pi - angles, angles)
        left, ones = _running_product(pt.sin(nearer)), np.ones((*self.shape[:-1], 1))
        return pt.cos(angles) * pt.concatenate([ones, left[..., :-1]], axis=-1)

    def coordinates(self, value: Array, known: Values) -> Array:
        from_here = np.cumsum(value[..., ::-1] ** 2, axis=-1)[..., ::-1]
        rest = np.sqrt(np.concatenate([from_here[..., 1:], 0 * value[..., :1]], axis=-1))
        return np.arctan2(rest, value)[..., *self._below]

    def log_jacobian(self, x: Variable) -> Variable:
        # PyMC's density is that of the elements below the diagonal.
        return np.subtract(*self._below) * pt.log(pt.sin(x))

    @property
    def _below(self) -> tuple[Array, Array]:
        return np.tril_indices(self.shape[-1], -1)


@dataclass(frozen=True)
class Transformed:
    """Any other PyMC transform, in its own unconstrained coordinates."""

    transform: Transform
    inputs: list[Variable]
    box: Limits
    limits: Limits

    def natural(self, x: Variable) -> Variable:
        return self.transform.backward(x, *self.inputs)

    def coordinates(self, value: Array, known: Values) -> Array:
        return evaluate([self.transform.forward(pt.as_tensor(value), *self.inputs)], known)[0]

    def log_jacobian(self, x: Variable) -> Variable:
        return self.transform.log_jac_det(x, *self.inputs)


def packed_cholesky(batch: tuple[int, ...], n: int) -> Interval:
    """The lower triangle of a Cholesky factor, row by row: only the diagonal is bounded."""
    rows, columns = np.tril_indices(n)
    lower = np.where(rows == columns, 0, -np.inf)
    return CholeskyFactor(*full_limits((*batch, rows.size), lower, np.inf))


def _share(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros_like(part, dtype=float), where=whole != 0)


def _log_sticks_left(shares: Variable) -> Variable:
    """Each share shortens the stick for all that come after it."""
    return np.arange(shares.type.shape[-1])[::-1] * pt.log1p(-shares)


def _running_product(x: Variable) -> Variable:
    """``cumprod`` by doubling, since the gradient of PyTensor's divides by zero on an edge."""
    shape, reach = x.type.shape, 1
    while reach < shape[-1]:
        x = x * pt.concatenate([np.ones((*shape[:-1], reach)), x[..., :-reach]], axis=-1)
        reach *= 2
    return x
