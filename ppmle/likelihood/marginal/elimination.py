"""Factors sparse symmetric matrices of one pattern, and inverts them on that pattern.

Sets of latents that do not touch each other are eliminated at once, so each step is a few array
operations. What is left falls into blocks, which LAPACK factors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.arrays import EPSILON, Array, Indices, Mask, Sparse, Vector
from ppmle.graph.analysis.sparsity import require_block, require_entries
from ppmle.likelihood.marginal import stacks
from ppmle.likelihood.marginal.stacks import SMALL_BLOCK

# The cost of a step, and of a dense flop, where updating one sparse entry costs 1.
_STEP_COST, _FLOP_COST = 4_000, 0.004


@dataclass(frozen=True)
class _Level:
    """Pivots, the entries in their columns, and the pairs of those entries that share a pivot.

    The pairs are a compressed matrix: entry k meets ``partners[starts[k] : starts[k + 1]]``, and
    each pair changes the slot that ``targets`` has for it.
    """

    pivots: Indices
    rows: Indices
    owners: Indices
    slots: slice
    starts: Indices
    partners: Indices
    targets: Indices

    def by_partner(self, values: Vector) -> Sparse:
        """A value for each pair, as a lower triangular matrix of entries by entries."""
        return sparse.csr_array((values, self.partners, self.starts), (self.rows.size,) * 2)


@dataclass(frozen=True)
class Stack:
    """Dense blocks of one size: ``members`` has a row of latents for each."""

    members: Indices
    slots: slice

    def blocks(self, values: Vector) -> Array:
        return values[self.slots].reshape(*self.members.shape, -1)


class Elimination:
    """The symbolic factorisation: the order of elimination, and where each entry is stored.

    A matrix is a vector of slots, one for each pair i ≥ j. The last slot is a spare.

    ``hint`` ranks the latents for a second try at each level, such as largest factor first.
    """

    def __init__(self, pattern: Sparse, hint: Indices | None = None) -> None:
        self.order = pattern.shape[0]
        steps, left, labels = _plan(pattern, hint)
        self.stacks: list[Stack] = []
        blocks = list(_equal_blocks(left, labels))
        sequence = np.concatenate([*(step[0] for step in steps), *(b.ravel() for b in blocks)])
        self._rank = np.argsort(sequence)
        keys = [np.empty(0, dtype=np.intp)]
        for pivots, rows, owners in steps:
            keys.append(self._rank[pivots[owners]] * self.order + self._rank[rows])
        self._sorter = np.argsort(everything := np.concatenate(keys))
        self._keys = everything[self._sorter]
        self._n_pivots = self.order - left.size
        # The pivots' own slots come first, then the entries below them, then the blocks.
        self._base, self._place, self._block = np.full((3, self.order), -1)
        start = self._n_pivots + self._keys.size
        for members in blocks:
            count, size = members.shape
            self._base[members] = start + size * np.arange(members.size).reshape(count, size)
            self._place[members], self._block[members] = np.arange(size), members[:, :1]
            self.stacks.append(Stack(members, slice(start, start := start + count * size**2)))
        self.size = start + 1
        require_entries(self.size)
        self.diagonal = self.slots(np.arange(self.order), np.arange(self.order))
        self.levels = list(self._levels(steps))

    def slots(self, i: Indices, j: Indices) -> Indices:
        """Where these entries lie. Those outside the pattern, or with index -1, get the spare."""
        is_lower, spare = self._rank[i] >= self._rank[j], self.size - 1
        late, early = np.where(is_lower, i, j), np.where(is_lower, j, i)
        in_block = self._block[early] == self._block[late]
        found = np.where(in_block, self._base[late] + self._place[early], spare)
        if (is_pivot := self._block[early] < 0).any():
            early, late = self._rank[early[is_pivot]], self._rank[late[is_pivot]]
            keys = early * self.order + late
            at = np.searchsorted(self._keys, keys).clip(max=self._keys.size - 1)
            below = np.where(self._keys[at] == keys, self._n_pivots + self._sorter[at], spare)
            found[is_pivot] = np.where(early == late, early, below)
        return np.where((i < 0) | (j < 0), spare, found)

    def factor(self, values: Vector) -> "SparseCholesky | None":
        """None unless the matrix is positive definite."""
        values, diagonal = values.copy(), values[self.diagonal]
        if not np.isfinite(values[:-1].sum()):
            return None
        for level in self.levels:
            pivots, entries = values[self.diagonal[level.pivots]], values[level.slots]
            if not (pivots > 0).all():
                return None
            ratios = entries / pivots[level.owners]
            products = entries.take(level.partners)
            products *= np.repeat(ratios, np.diff(level.starts))
            np.subtract.at(values, level.targets, products)
            values[level.slots] = ratios
        found = [stacks.cholesky(stack.blocks(values)) for stack in self.stacks]
        choleskys = [lower for lower in found if lower is not None]
        if len(choleskys) < len(found):
            return None
        return SparseCholesky(self, values, choleskys, diagonal)

    def by_slot(self, values: Array) -> Array:
        """For each slot, the larger of the values of its two latents."""
        result = np.zeros(self.size, dtype=values.dtype)
        result[self.diagonal] = values
        for level in self.levels:
            result[level.slots] = np.maximum(values[level.rows], values[level.pivots[level.owners]])
        for stack in self.stacks:
            own = values[stack.members]
            stack.blocks(result)[:] = np.maximum(own[:, :, None], own[:, None, :])
        return result

    def _levels(self, steps: list[tuple[Indices, Indices, Indices]]) -> Iterator[_Level]:
        start = self._n_pivots
        for pivots, rows, owners in steps:
            first, second = pairs_within(owners)
            own = slice(start, start := start + rows.size)
            targets = self.slots(rows[first], rows[second])
            starts = np.searchsorted(first, np.arange(rows.size + 1))
            yield _Level(pivots, rows, owners, own, starts, second, targets)


class SparseCholesky:
    """``L D Lᵀ`` for the levels, and Cholesky factors for the stacks."""

    def __init__(
        self, plan: Elimination, values: Vector, choleskys: list[Array], diagonal: Vector
    ) -> None:
        self._plan, self._values, self.choleskys = plan, values, choleskys
        self._diagonal = diagonal

    @cached_property
    def log_pivots(self) -> Vector:
        """Each latent's share of the log determinant."""
        return np.log(self._pivots)

    @cached_property
    def rounding(self) -> float:
        """The error of the log determinant. A pivot is what cancellation leaves of the diagonal."""
        return EPSILON * float((self._diagonal / self._pivots).sum())

    @cached_property
    def _pivots(self) -> Vector:
        pivots = self._values[self._plan.diagonal]
        for stack, lower in zip(self._plan.stacks, self.choleskys, strict=True):
            pivots[stack.members.T] = np.einsum("bii->ib", lower) ** 2
        return pivots

    def solve(self, right: Vector) -> Vector:
        plan, values, x = self._plan, self._values, right.copy()
        for level in plan.levels:
            np.subtract.at(x, level.rows, values[level.slots] * x[level.pivots][level.owners])
        for stack, lower in zip(plan.stacks, self.choleskys, strict=True):
            x[stack.members] = stacks.solved(lower, x[stack.members])
        return self._substituted_back(x, 1.0)

    def unwhiten(self, z: Vector) -> Vector:
        """For standard normal values, a normal vector whose covariance is the inverse."""
        x = z.copy()
        for stack, lower in zip(self._plan.stacks, self.choleskys, strict=True):
            x[stack.members] = stacks.solved_transposed(lower, x[stack.members])
        return self._substituted_back(x, 0.5)

    def _substituted_back(self, x: Vector, power: float) -> Vector:
        """Through the levels, dividing by this power of their pivots."""
        plan, values = self._plan, self._values
        for level in reversed(plan.levels):
            products = values[level.slots] * x[level.rows]
            later = np.bincount(level.owners, products, level.pivots.size)
            x[level.pivots] = x[level.pivots] / values[plan.diagonal[level.pivots]] ** power - later
        return x

    @cached_property
    def inverse(self) -> Vector:
        """The entries of the inverse that have slots (Takahashi's recurrence)."""
        plan, inverse = self._plan, np.zeros(self._plan.size)
        for stack, lower in zip(plan.stacks, self.choleskys, strict=True):
            stacks.invert(lower, stack.blocks(inverse))
        for level in reversed(plan.levels):
            ratios, known = self._values[level.slots], level.by_partner(inverse.take(level.targets))
            column = inverse[plan.diagonal[level.rows]] * ratios - known @ ratios - ratios @ known
            inverse[level.slots], own = column, plan.diagonal[level.pivots]
            later = np.bincount(level.owners, ratios * column, own.size)
            inverse[own] = 1 / self._values[own] - later
        return inverse


def pairs_within(owners: Indices) -> tuple[Indices, Indices]:
    """All pairs of positions a ≥ b that have the same owner. The owners must be sorted."""
    starts = np.searchsorted(owners, owners)
    counts = np.arange(owners.size) - starts + 1
    first = np.repeat(np.arange(owners.size), counts)
    return first, np.arange(first.size) - np.repeat(np.cumsum(counts) - counts - starts, counts)


def _plan(
    pattern: Sparse, hint: Indices | None
) -> tuple[list[tuple[Indices, Indices, Indices]], Indices, Indices]:
    """The levels, then the latents that are left and the block of each."""
    left = np.arange(pattern.shape[0])
    graph = sparse.csr_array(pattern + sparse.eye_array(left.size, dtype=bool), dtype=bool)
    steps, total = [], 0.0
    while True:
        labels = connected_components(graph, directed=False)[1]
        sizes, degrees = np.bincount(labels)[labels], np.diff(graph.indptr) - 1
        saving = _FLOP_COST * sizes**2.0 + sizes - degrees**2.0 / 2
        is_worth = (sizes > SMALL_BLOCK) & (saving > 0) & (degrees < sizes - 1)
        # A latent busier than its neighbours would link them all, so it waits.
        around = np.add.reduceat(degrees[graph.indices], graph.indptr[:-1]) / (degrees + 1)
        tries = [_independent(graph, degrees, is_worth & (degrees <= around + 1))]
        if hint is not None and np.ptp(hint[left]):
            tries.append(_independent(graph, degrees, is_worth & (hint[left] == hint[left].min())))
        chosen = max(tries, key=lambda mask: saving[mask].sum())
        if saving[chosen].sum() < _STEP_COST:
            break
        require_entries(3 * (total := total + (degrees[chosen] ** 2.0).sum() / 2))
        rest = graph[:, ~chosen]
        links = rest[chosen]
        owners = np.repeat(np.arange(links.shape[0]), np.diff(links.indptr))
        steps.append((left[chosen], left[~chosen][links.indices], owners))
        graph, left = sparse.csr_array(rest[~chosen] + links.T @ links), left[~chosen]
    require_block(int(sizes.max()))
    return steps, left, labels


def _independent(graph: Sparse, degrees: Indices, eligible: Mask) -> Mask:
    """Latents of lower degree than their neighbours, no two of which are linked."""
    chosen = np.zeros(degrees.size, dtype=bool)
    if not eligible.any():
        return chosen
    priority = degrees + np.random.default_rng(0).permutation(degrees.size) / degrees.size
    candidates = eligible
    for _ in range(8):
        keys = np.where(candidates, priority, np.inf)
        least_around = np.minimum.reduceat(keys[graph.indices], graph.indptr[:-1])
        lowest = candidates & (least_around == keys)
        chosen |= lowest
        if not (candidates := candidates & ~(graph @ lowest)).any():
            break
    return chosen


def _equal_blocks(latents: Indices, labels: Indices) -> Iterator[Indices]:
    sizes = np.bincount(labels)[labels]
    order = np.argsort(labels, kind="stable")
    for size in np.unique(sizes):
        yield latents[order[sizes[order] == size]].reshape(-1, size)
