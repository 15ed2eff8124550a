"""A term's residuals, in as few rows as have the same sum of squares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from ppmle.arrays import Indices, Matrix, Sparse, Vector

# What is left of a column that earlier ones explain, as a share of its length.
_ROUNDING = 1e-14


class Column(NamedTuple):
    """Data that multiply a monomial of the parameters and, in each row, a latent.

    A column that has the same latent in every row holds just that one. The latent -1 is 1.
    """

    monomial: int
    latents: Indices
    values: Vector


class Residuals:
    """They are ``local @ w[:k] + shared @ w[k:]``, and each w is a monomial times a latent."""

    def __init__(self, columns: Sequence[Column], n_rows: int) -> None:
        local = [column for column in columns if column.latents.ndim]
        shared = [column for column in columns if not column.latents.ndim]
        # A line for each column, which is how LAPACK and the sums over a group want them.
        table = np.array([column.values for column in (*local, *shared)]).reshape(-1, n_rows)
        table, latents = _compressed(table, [column.latents for column in local])
        self._shared = table[len(local) :].copy()
        self._local, used = _spread(table[: len(local)], latents)
        pairs = zip(local, used, strict=True)
        monomials = [np.full(own.size, column.monomial) for column, own in pairs]
        self._monomials = _joined([*monomials, *([column.monomial] for column in shared)])
        self._latents = _joined([*used, *(column.latents[None] for column in shared)])
        self._transposed = self._local.T.tocsr()

    def cross_products(self) -> tuple[Indices, Indices, Vector]:
        """The entries of the Hessian of half the sum of squares, on and below its diagonal.

        Each has a pair of latents, a pair of monomials, and the number that those multiply.
        """
        cut = self._local.shape[1]
        among_local = (self._transposed @ self._local).tocoo()
        random = cut + np.flatnonzero(self._latents[cut:] >= 0)
        lines = self._shared[random - cut]
        mixed, among_shared = (self._transposed @ lines.T).ravel(), (lines @ lines.T).ravel()
        across = np.array([np.repeat(np.arange(cut), random.size), np.tile(random, cut)])
        within = np.array([np.repeat(random, random.size), np.tile(random, random.size)])
        pairs = np.hstack([among_local.coords, across, across[::-1], within])
        entries = np.concatenate([among_local.data, mixed, mixed, among_shared])
        latents = self._latents[pairs]
        kept = np.flatnonzero(latents[0] >= latents[1])
        return latents.take(kept, axis=1), self._monomials[pairs.take(kept, axis=1)], entries[kept]

    def at(self, monomials: Vector, u: Vector) -> tuple[float, Vector, Vector]:
        """The sum of squares, and minus half its slope in each w and in ``u``, which ends in 1."""
        own, cut = monomials[self._monomials], self._local.shape[1]
        w = own * u[self._latents]
        residuals = self._local @ w[:cut]
        if len(self._shared):
            residuals += w[cut:] @ self._shared
        slopes = -np.concatenate([self._transposed @ residuals, self._shared @ residuals])
        by_latent = np.zeros(u.size)
        np.add.at(by_latent, self._latents, slopes * own)
        return float(np.square(residuals).sum()), slopes, by_latent

    def by_monomial(self, slopes: Vector, u: Vector, count: int) -> Vector:
        """The gradient in the monomials, from the slopes that ``at`` gave."""
        total, starts = np.zeros(count), np.flatnonzero(np.diff(self._monomials, prepend=-1))
        np.add.at(
            total, self._monomials[starts], np.add.reduceat(slopes * u[self._latents], starts)
        )
        return total


def _joined(pieces: Sequence[Sequence[int] | Indices]) -> Indices:
    return np.concatenate([np.empty(0, dtype=np.intp), *pieces])


def _spread(lines: Matrix, latents: list[Indices]) -> tuple[Sparse, list[Indices]]:
    """A matrix with a column for each line and latent, and those latents, line by line."""
    used, places, width = [], np.zeros(lines.shape, dtype=np.intp), 0
    for line, own, place in zip(lines, latents, places, strict=True):
        is_used = np.bincount(own[line != 0], minlength=own.max() + 1) > 0
        place[:] = (width + np.cumsum(is_used) - 1).clip(0)[own]
        used.append(np.flatnonzero(is_used))
        width += used[-1].size
    starts = len(lines) * np.arange(lines.shape[1] + 1)
    matrix = sparse.csr_array(
        (lines.T.flatten(), places.T.ravel(), starts), (lines.shape[1], width)
    )
    matrix.eliminate_zeros()
    return matrix, used


def _compressed(table: Matrix, latents: list[Indices]) -> tuple[Matrix, list[Indices]]:
    """The triangular factor of each group's rows, by modified Gram-Schmidt, and then the rest's.

    Unlike sums of squares, these keep the digits of a residual that is small beside the data.
    """
    groups = _finest(latents, table.shape[1])
    if groups is None or table.shape[1] <= 2 * (count := groups.max() + 1) * len(latents):
        return table, latents
    first = np.zeros(count, dtype=np.intp)
    first[groups] = np.arange(groups.size)
    pieces, examples = [], []
    lengths = [np.bincount(groups, line * line) for line in table[: len(latents)]]
    for k, length in enumerate(lengths):
        squares = np.bincount(groups, table[k] * table[k]) if k else length
        if not (kept := squares > _ROUNDING**2 * length).any():
            continue
        piece = np.zeros((len(table), count))
        piece[k] = np.sqrt(squares)
        unit = table[k] * np.divide(1, piece[k], out=np.zeros(count), where=kept)[groups]
        for j in range(k + 1, len(table)):
            piece[j] = np.bincount(groups, unit * table[j])
            table[j] -= unit * piece[j][groups]
        pieces.append(piece[:, kept])
        examples.append(first[kept])
    shared = table[len(latents) :]
    rest = (
        qr(shared.T, overwrite_a=True, mode="raw", check_finite=False)[1]
        if len(shared)
        else shared[:, :0]
    )
    pieces.append(np.vstack([np.zeros((len(latents), len(rest))), rest.T]))
    rows = _joined([*examples, np.zeros(len(rest), dtype=np.intp)])
    return np.hstack(pieces), [own[rows] for own in latents]


def _finest(latents: list[Indices], n_rows: int) -> Indices | None:
    """A label for each row that settles all its latents, unless they are crossed."""
    distinct = list({id(own): own + 1 for own in latents}.values())
    if not distinct:
        return np.zeros(n_rows, dtype=np.intp)
    finest = max(distinct, key=lambda own: np.count_nonzero(np.bincount(own)))
    groups = (np.cumsum(np.bincount(finest) > 0) - 1)[finest]
    of_group = np.zeros(groups.max() + 1, dtype=np.intp)
    for own in distinct:
        of_group[groups] = own
        if not np.array_equal(of_group[groups], own):
            return None
    return groups
