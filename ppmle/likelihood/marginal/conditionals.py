"""The latents' normal approximation at many values of the parameters, and what corrects it.

A marginal likelihood's own search finds one mode at a time, and with a few dozen groups nearly all
its time is the overhead of calls. Here the modes of many points are found together.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Protocol

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Sparse, Vector
from ppmle.deadline import check_deadline
from ppmle.likelihood.batch import CELLS, BatchFunction
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.rowwise import JointRowTerm
from ppmle.likelihood.rowwise.regions import Order
from ppmle.model.latent.standard_forms import LOG_ROOT_TWO_PI
from ppmle.threads import cut

# With more latents in a row, or in a block, BLAS on one point beats NumPy on many.
_MOST_COLUMNS, _LARGEST_BLOCK = 8, 48
_MOST_STEPS = 25  # A point that needs more is left to the search that takes one at a time.
# A Newton decrement, in standard errors. The integral's error is a small share of it.
_CONVERGED = 1e-3
_ROUNDING = 1e-6  # A step that loses less log density than this has not overshot.


class Conditionals(Protocol):
    """The latents at some points. Every array has a row for each point."""

    modes: Matrix
    # The logarithm of the volume of each cluster's normal approximation. NaN where it has none.
    log_volumes: Matrix

    def log_density(self, u: Matrix) -> Matrix:
        """The joint log density of each cluster, never NaN."""

    def unwhiten(self, z: Matrix) -> Matrix:
        """The latents that lie so many standard deviations from their modes."""


class AtOnePoint(Conditionals):
    def __init__(self, joint: Joint, mode: Mode) -> None:
        self._joint, self._mode, self.modes = joint, mode, mode.u[None]
        volumes = LOG_ROOT_TWO_PI - mode.factor.log_pivots / 2
        self.log_volumes = np.bincount(joint.cluster_of_latent, volumes, joint.n_clusters)[None]

    def log_density(self, u: Matrix) -> Matrix:
        return self._joint.by_cluster(self._mode.terms, u[0])[None]

    def unwhiten(self, z: Matrix) -> Matrix:
        return self.modes + self._mode.factor.unwhiten(z[0])


def can_stack(joint: Joint) -> bool:
    """Whether the modes of many points can be found together."""
    terms = [term for term in joint.terms if isinstance(term, JointRowTerm)]
    return (
        len(terms) == len(joint.terms)
        and all(t.n_sparse == len(t.latents) <= _MOST_COLUMNS for t in terms)
        and not (joint.plan.levels or joint.effects or joint.weights)
        and joint.largest_block <= _LARGEST_BLOCK
    )


class _Rows:
    """One term, with the sums that take its rows to the latents, the slots and the clusters."""

    def __init__(self, term: JointRowTerm, joint: Joint, clusters: Indices) -> None:
        self.term, graphs = term, term.graphs
        self.values = term.bound(term.region.program(Order.VALUE))
        self.derivatives = term.bound(graphs.derivatives)
        self.graphs = [*graphs.flat_predictors, *map(graphs.flat, term.region.passives)]
        self.to_latents = [_summing(own, joint.plan.order) for own in term.latents]
        self.to_slots = [_summing(slots, joint.plan.size) for _, _, slots in term.pairs]
        self.to_clusters = _summing(clusters, joint.n_clusters)


@dataclass(frozen=True, eq=False)
class _RowsAt:
    """A term at some points, as ``JointRowTerm`` describes it for one."""

    rows: _Rows
    offsets: list[Matrix]
    columns: list[Matrix]
    passives: list[Matrix]

    def inputs(self, u: Matrix) -> list[Matrix]:
        term, predictors = self.rows.term, list(self.offsets)
        for j, latents, column in zip(term.predictor_of, term.latents, self.columns, strict=True):
            # Where a row has no such latent, its column is zero.
            predictors[j] = predictors[j] + column * u.take(latents, axis=1)
        return [*predictors, *self.passives]

    def log_density(self, u: Matrix) -> Matrix:
        return self._summed(self.rows.values(*self.inputs(u))[0], self.rows.to_clusters)

    def expand(self, u: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """The log density by cluster, its gradient, and the slots of minus its Hessian."""
        rows, term, columns = self.rows, self.rows.term, self.columns
        value, *slopes = rows.derivatives(*self.inputs(u))
        gradient = sum(
            self._summed(column * slopes[j], summing)
            for j, column, summing in zip(term.predictor_of, columns, rows.to_latents, strict=True)
        )
        information = np.zeros((len(u), rows.to_slots[0].shape[0]))
        for (a, b, _), summing in zip(term.pairs, rows.to_slots, strict=True):
            pair = term.region.pair_index[term.predictor_of[a], term.predictor_of[b]]
            times = 2 if a != b and term.colour[a] == term.colour[b] else 1
            entries = columns[a] * columns[b] * slopes[len(self.offsets) + pair]
            information -= times * self._summed(entries, summing)
        return self._summed(value, rows.to_clusters), np.asarray(gradient), information

    def _summed(self, rows: Array, summing: Sparse) -> Matrix:
        return (summing @ np.broadcast_to(rows, self.offsets[0].shape).T).T


class AtManyPoints(Conditionals):
    """Newton's method from ``start``, with steps that each cluster halves by itself."""

    def __init__(self, stacker: "Stacker", terms: list[_RowsAt], start: Matrix) -> None:
        self._joint, self._terms, self._by_cluster = stacker.joint, terms, stacker.by_cluster
        of_latent = self._joint.cluster_of_latent
        u, step, floor = start, np.zeros(start.shape), np.array(-np.inf)
        for _ in range(_MOST_STEPS):
            parts = zip(*(term.expand(u) for term in terms), strict=True)
            value, gradient, information = (reduce(add, part) for part in parts)
            volumes = self._factor(information)
            whitened = self._times(gradient, is_transposed=True)
            newton, decrement = self._times(whitened), np.sqrt(self._by_cluster(whitened**2))
            # A step of zero cannot be halved: such a cluster had no usable start.
            has_overshot = ~(value >= floor) | np.isnan(decrement)
            is_open = np.where(has_overshot, self._by_cluster(step**2) > 0, decrement > _CONVERGED)
            if not is_open.any():
                break
            back = has_overshot[:, of_latent]
            u = u + np.where(back, -step / 2, newton)
            step = np.where(back, step / 2, newton)
            floor = np.where(has_overshot, floor, value - _ROUNDING)
        self.modes, self.peaks = u, value
        self.log_volumes = np.where(is_open | has_overshot, np.nan, volumes)

    def log_density(self, u: Matrix) -> Matrix:
        return np.fmax(sum(term.log_density(u) for term in self._terms), -np.inf)

    def unwhiten(self, z: Matrix) -> Matrix:
        return self.modes + self._times(z)

    def _factor(self, information: Matrix) -> Matrix:
        """Keeps the scales, and gives the clusters' log volumes."""
        count, plan = len(information), self._joint.plan
        volumes, self._scales = np.empty((count, plan.order)), []
        for stack in plan.stacks:
            blocks = information[:, stack.slots].reshape(count, *stack.members.shape, -1)
            self._scales.append(scale := _inverse_factor(blocks))
            volumes[:, stack.members] = LOG_ROOT_TWO_PI + np.log(scale.diagonal(0, -2, -1))
        return self._by_cluster(volumes)

    def _times(self, z: Matrix, is_transposed: bool = False) -> Matrix:
        product, subscripts = np.empty(z.shape), "kbji" if is_transposed else "kbij"
        for stack, scale in zip(self._joint.plan.stacks, self._scales, strict=True):
            own = z[:, stack.members]
            product[:, stack.members] = np.einsum(f"{subscripts},kbj->kbi", scale, own)
        return product


class Stacker:
    """Finds the conditionals of a joint density that ``can_stack``.

    ``mode`` is that at ``x``, and ``slopes`` says how it moves with each coordinate.
    """

    def __init__(self, joint: Joint, x: Vector, mode: Mode, slopes: Matrix) -> None:
        self.joint, self._start = joint, mode.u
        self._x, self._slopes = x, np.where(np.isfinite(slopes), slopes, 0.0)
        self._reach = mode.information[joint.plan.diagonal] ** -0.5
        self._terms = [
            _Rows(term, joint, clusters)
            for term, clusters in zip(joint.terms, joint.cluster_of_row, strict=True)
            if isinstance(term, JointRowTerm)
        ]
        space, point = joint.hierarchy.graph.space, np.append(x, mode.u)
        self._inputs = [BatchFunction(rows.graphs, space, point) for rows in self._terms]
        self._to_clusters = _summing(joint.cluster_of_latent, joint.n_clusters)

    def by_cluster(self, values: Matrix) -> Matrix:
        return (self._to_clusters @ values.T).T

    def conditionals(self, points: Matrix) -> Iterator[tuple[slice, AtManyPoints]]:
        largest = max(self.joint.plan.size, *(inputs.largest for inputs in self._inputs))
        for rows in cut(len(points), max(CELLS // largest, 1)):
            check_deadline()
            pairs = zip(self._terms, self._inputs, strict=True)
            terms = [self._at(term, inputs, points[rows]) for term, inputs in pairs]
            # Beyond a standard deviation the slopes may mislead.
            moves = np.clip((points[rows] - self._x) @ self._slopes.T, -self._reach, self._reach)
            yield rows, AtManyPoints(self, terms, self._start + moves)

    def _at(self, rows: _Rows, inputs: BatchFunction, points: Matrix) -> _RowsAt:
        term, count = rows.term, len(rows.term.region.predictors)

        def given(latents: Array) -> list[Matrix]:
            return inputs(np.hstack([points, np.tile(latents, (len(points), 1))]))

        at_zero = given(np.zeros(self._start.size))
        moved = {colour: given(term.colours == colour) for colour in term.columns_of}
        pairs = zip(term.colour, term.predictor_of, strict=True)
        columns = [moved[colour][j] - at_zero[j] for colour, j in pairs]
        kinds = (symbol.dtype for symbol in term.region.passives.values())
        passives = [x.astype(kind) for x, kind in zip(at_zero[count:], kinds, strict=True)]
        return _RowsAt(rows, at_zero[:count], columns, passives)


def _summing(labels: Indices, count: int) -> Sparse:
    """The matrix that adds up the entries with each label, and drops those labelled -1."""
    kept = np.flatnonzero(labels >= 0)
    return sparse.csr_array((np.ones(kept.size), (labels[kept], kept)), (count, labels.size))


def _inverse_factor(blocks: Array) -> Array:
    """The upper triangular R for which R Rᵀ inverts each block, from its lower triangle.

    It is NaN for a block that is not positive definite, where LAPACK would fail for them all.
    """
    scale = np.zeros(blocks.shape)
    for k in range(blocks.shape[-1]):
        known = scale[..., :k, :k]
        row = np.einsum("...i,...ij->...j", blocks[..., k, :k], known)
        scale[..., k, k] = pivot = 1 / np.sqrt(blocks[..., k, k] - (row**2).sum(axis=-1))
        scale[..., :k, k] = -np.einsum("...ij,...j->...i", known, row) * pivot[..., None]
    return scale
