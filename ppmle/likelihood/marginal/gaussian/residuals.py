"""A term's residuals, in as few rows as have the same sum of squares."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Indices, Matrix, Vector

# What is left of a column that earlier ones explain, as a share of its length.
_ROUNDING = 1e-14


class Column(NamedTuple):
    """Data that multiply a monomial of the parameters and, in each row, a latent.

    A column that has the same latent in every row holds just that one. The latent -1 is 1.
    """

    monomial: int
    latents: Indices
    values: Vector


class _Lines(NamedTuple):
    """Columns as the lines of a matrix, with the monomial of each and their latents."""

    values: Matrix
    monomials: Indices
    latents: Indices


class Residuals:
    """The sum of some columns, each times its monomial and its latents.

    ``local`` columns have a latent for each row, and are kept together if they have the same ones.
    """

    def __init__(self, columns: Sequence[Column], n_rows: int) -> None:
        by_latents: dict[int, list[Column]] = {}
        for column in (column for column in columns if column.latents.ndim):
            by_latents.setdefault(id(column.latents), []).append(column)
        local = [column for own in by_latents.values() for column in own]
        shared = [column for column in columns if not column.latents.ndim]
        table = np.array([column.values for column in (*local, *shared)]).reshape(-1, n_rows)
        monomials = np.array([column.monomial for column in (*local, *shared)])
        table, latents = _compressed(table, [column.latents for column in local])
        cuts = pairwise(accumulate(map(len, by_latents.values()), initial=0))
        self.local = [_Lines(table[a:b], monomials[a:b], latents[a]) for a, b in cuts]
        own = np.array([column.latents for column in shared], dtype=np.intp)
        self.shared = _Lines(table[len(local) :], monomials[len(local) :], own)

    def cross_products(self) -> Iterator[tuple[Indices, Indices, Vector]]:
        """The entries of the Hessian of half the sum of squares, with one of each symmetric pair.

        Each has a pair of latents, a pair of monomials, and the number that those multiply.
        """
        random = _Lines._make(part[self.shared.latents >= 0] for part in self.shared)
        first, second = np.nonzero(random.latents[:, None] >= random.latents)
        pairs, products = np.array([first, second]), random.values @ random.values.T
        yield random.latents[pairs], random.monomials[pairs], products[first, second]
        for k, left in enumerate(self.local):
            for right in self.local[: k + 1]:
                latents, labels = _distinct_pairs(left.latents, right.latents)
                for a, b in product(range(len(left.values)), range(len(right.values))):
                    sums = np.bincount(labels, left.values[a] * right.values[b])
                    yield _entries(latents, left.monomials[a], right.monomials[b], sums)
            for a, b in product(range(len(left.values)), range(len(random.values))):
                sums = np.bincount(left.latents + 1, left.values[a] * random.values[b])
                latents = np.array(
                    [np.arange(sums.size) - 1, np.full(sums.size, random.latents[b])]
                )
                yield _entries(latents, left.monomials[a], random.monomials[b], sums)


class ResidualsAt:
    """At given monomials, as a function of the latents ``u``, which are followed by a 1."""

    def __init__(self, residuals: Residuals, monomials: Vector) -> None:
        self._local, self._shared = residuals.local, residuals.shared
        self._columns = [np.dot(monomials[own.monomials], own.values) for own in self._local]
        self._multiples = monomials[self._shared.monomials]

    def values(self, u: Vector) -> Vector:
        total = np.dot(self._multiples * u[self._shared.latents], self._shared.values)
        for own, column in zip(self._local, self._columns, strict=True):
            total += column * u.take(own.latents)
        return total

    def add_slopes(self, residuals: Vector, by_latent: Vector) -> None:
        """Adds the gradient of minus half the sum of squares."""
        for own, column in zip(self._local, self._columns, strict=True):
            np.subtract.at(by_latent, own.latents, column * residuals)
        slopes = self._multiples * (self._shared.values @ residuals)
        np.subtract.at(by_latent, self._shared.latents, slopes)

    def add_monomial_slopes(self, residuals: Vector, u: Vector, by_monomial: Vector) -> None:
        for own in self._local:
            by_monomial[own.monomials] -= own.values @ (residuals * u.take(own.latents))
        slopes = u[self._shared.latents] * (self._shared.values @ residuals)
        np.subtract.at(by_monomial, self._shared.monomials, slopes)


def _entries(latents: Indices, a: int, b: int, sums: Vector) -> tuple[Indices, Indices, Vector]:
    kept = np.flatnonzero(sums)
    return latents.take(kept, axis=1), np.repeat([[a], [b]], kept.size, axis=1), sums[kept]


def _distinct_pairs(left: Indices, right: Indices) -> tuple[Indices, Indices]:
    """The pairs of latents that rows have, and each row's. Those of crossed effects may repeat."""
    if (groups := _finest([left, right], left.size)) is None:
        return np.array([left, right]), np.arange(left.size)
    examples = _examples(groups)
    return np.array([left[examples], right[examples]]), groups


def _examples(groups: Indices) -> Indices:
    """One row of each group."""
    rows = np.zeros(groups.max() + 1, dtype=np.intp)
    rows[groups] = np.arange(groups.size)
    return rows


def _compressed(table: Matrix, latents: list[Indices]) -> tuple[Matrix, list[Indices]]:
    """The triangular factor of each group's rows, by modified Gram-Schmidt, and then the rest's.

    Unlike sums of squares, these keep the digits of a residual that is small beside the data.
    """
    groups = _finest(latents, table.shape[1])
    if groups is None or table.shape[1] <= 2 * (count := groups.max() + 1) * len(latents):
        return table, latents
    pieces, rows, examples = [], [], _examples(groups)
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
        rows.append(examples[kept])
    shared = table[len(latents) :]
    rest = np.linalg.qr(shared.T, mode="r")
    pieces.append(np.vstack([np.zeros((len(latents), len(rest))), rest.T]))
    chosen = np.concatenate([*rows, np.zeros(len(rest), dtype=np.intp)])
    return np.hstack(pieces), [own[chosen] for own in latents]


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
