"""Which columns of a design cannot change alone: a factor's dummies, and products of others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector

_TYPED = 0.01  # The relative error of a code that was typed to few digits.
# A column is a product if it misses one by this share of its curvature, as a rounded one may.
_MISFIT = 1e-3
# A curvature below this share of a column's spread is rounding, even in single precision.
_ROUNDING = 1e-6
_MOST_CODES = 3  # Dummy, sum and Helmert codes take no more values than this.


@dataclass(frozen=True, eq=False)
class Product:
    """A column that is ``weights @ [1, a, b, a * b]``, for the two columns in ``of``."""

    of: tuple[int, int]
    weights: Vector


@dataclass(frozen=True, eq=False)
class FactorCoding:
    """``levels`` holds the values of all the ``columns`` at the level that each one marks."""

    columns: list[int]
    levels: dict[int, Vector]
    reference: Vector
    # The column that marks the reference, if every level has one.
    reference_column: int | None


class ColumnRelations:
    """Relations that hold in every fitted row. Only ``is_free`` columns take part in any."""

    def __init__(self, values: Matrix, is_free: Mask) -> None:
        self._values = values
        self._free = np.flatnonzero(is_free).tolist()

    @cached_property
    def products(self) -> dict[int, Product]:
        """By the column that is the product, each after those that it is made of."""
        found: dict[int, Product] = {}
        for a, b in sorted(self._candidate_pairs(), key=max):
            for column, weights in self._products_of(a, b):
                if column not in found and not _is_made_of(found, (a, b), column):
                    found[column] = Product((a, b), weights)
        return dict(sorted(found.items(), key=lambda item: _depth(found, item[0])))

    @cached_property
    def factors(self) -> list[FactorCoding]:
        """Sets of columns that each mark one level, at which alone they are greatest."""
        columns = [k for k in self._free if k not in self.products]
        values = {k: np.unique(self._values[:, k]) for k in columns}
        found = []
        for group in self._exclusive_groups([k for k in columns if _is_code(values[k])]):
            whole = self._factor(group)
            # A count that rarely reaches its top may have joined the dummies by chance.
            parts = self._exclusive_groups([k for k in group if not whole and values[k].size == 2])
            found += [whole, *map(self._factor, parts)]
        return [factor for factor in found if factor is not None]

    def nested_in(self, columns: list[int]) -> list[int]:
        """Columns that split one predictor among all the levels of these, and are 0 in the rest."""
        if not self._sometimes_zero:
            return []
        level = np.unique(self._values[:, columns], axis=0, return_inverse=True)[1].ravel()
        levels = {k: set(level[self._values[:, k] != 0]) for k in self._sometimes_zero}
        own = {k: found.pop() for k, found in levels.items() if len(found) == 1}
        return list(own) if len(set(own.values())) == level.max() + 1 else []

    @cached_property
    def _sometimes_zero(self) -> list[int]:
        """The columns of numbers that are 0 in some rows, and are no known product."""
        columns = (k for k in self._free if k not in self.products and not self._values[:, k].all())
        return [k for k in columns if np.unique(self._values[:, k]).size > _MOST_CODES]

    def completed(self, columns: dict[int, Vector], at: Matrix) -> dict[int, Vector]:
        """These new values of some columns, and those of the products that they enter."""
        new = dict(columns)
        for column, product in self.products.items():
            if not new.keys().isdisjoint(product.of):
                a, b = (new.get(k, at[:, k]) for k in product.of)
                new[column] = product.weights @ [np.ones_like(a), a, b, a * b]
        return new

    def tangents(self, column: int, at: Matrix) -> dict[int, Vector]:
        """How fast it, and each product that it enters, changes with one column."""
        rates = {column: np.ones(len(at))}
        for other, product in self.products.items():
            if not rates.keys().isdisjoint(product.of):
                a, b = (at[:, k] for k in product.of)
                da, db = (rates.get(k, np.zeros(len(at))) for k in product.of)
                rates[other] = product.weights[1:] @ [da, db, da * b + a * db]
        return rates

    def _exclusive_groups(self, columns: list[int]) -> list[list[int]]:
        """Groups of columns of which no two are greatest in one row. Neighbours go first."""
        is_top = 1.0 * (self._values[:, columns] == self._values[:, columns].max(axis=0))
        together, groups = is_top.T @ is_top, list[list[int]]()
        for k in range(len(columns)):
            group = next((g for g in reversed(groups) if not together[k, g].any()), None)
            if group is None:
                groups.append(group := [])
            group.append(k)
        # A rare level may miss another factor's rows by chance, and the fewer they are, the more
        # easily. So it belongs to the group that it misses in the most rows.
        counts = is_top.sum(axis=0)
        for k in np.argsort(counts, kind="stable").tolist():
            own = next(group for group in groups if k in group)
            own.remove(k)
            missed = (group for group in [own, *groups] if not together[k, group].any())
            max(missed, key=lambda group: counts[group].sum()).append(k)
        return [[columns[k] for k in sorted(group)] for group in groups if len(group) > 1]

    def _candidate_pairs(self) -> list[tuple[int, int]]:
        """The pairs whose product may be a linear function of the columns.

        Such a product is orthogonal to what a regression on the columns leaves of some noise.
        """
        if len(self._free) < 2:
            return []
        raw = self._values[:, self._free]
        values = _standardised(raw)
        left = _residuals(np.random.default_rng(0).standard_normal(len(values)), values)
        inner, size = (values.T * left) @ values, np.sqrt((values**2).T @ values**2)
        is_candidate = (np.abs(inner) <= 10 * _MISFIT * size) & (np.abs(raw).T @ np.abs(raw) > 0)
        return [(self._free[j], self._free[k]) for j, k in np.argwhere(np.triu(is_candidate))]

    def _products_of(self, a: int, b: int) -> list[tuple[int, Vector]]:
        """The other columns that are a multiple of a · b, perhaps centred before or after."""
        first, second = self._values[:, a], self._values[:, b]
        product, own = first * second, _standardised(self._values[:, [a, b]])
        curved = _residuals(own[:, 0] * own[:, 1], own)
        if np.linalg.norm(curved) <= _ROUNDING * np.sqrt(len(own)):
            return []
        terms = np.column_stack([np.ones(len(own)), first, second, product])
        used, basis = [0, 1, 2 + (a == b), 3], np.column_stack([terms[:, 0], own, curved])
        # At so few distinct points, any function of the two would pass for a centred product.
        if len(np.unique(own, axis=0)) <= len(set(used)):
            used, basis = [3], product[:, None]
        used, others = sorted(set(used)), [k for k in self._free if k not in (a, b)]
        values = self._values[:, others]
        misfit = np.linalg.norm(values - basis @ np.linalg.lstsq(basis, values)[0], axis=0)
        curvature = np.abs(curved @ values) / np.linalg.norm(curved)
        spread = values.std(axis=0) * np.sqrt(len(values))
        found, sizes = [], np.linalg.norm(terms[:, used], axis=0)
        is_product = (misfit <= _MISFIT * curvature) & (curvature > _ROUNDING * spread)
        for k in np.flatnonzero(is_product):
            weights = np.zeros(4)
            weights[used] = np.linalg.lstsq(terms[:, used] / sizes, values[:, k])[0] / sizes
            found.append((others[k], weights))
        return found

    def _factor(self, columns: list[int]) -> FactorCoding | None:
        rows = np.unique(self._values[:, columns], axis=0)
        is_top = rows == rows.max(axis=0)
        marked = is_top.argmax(axis=0).tolist()
        if is_top.sum() != len(columns) or len(set(marked)) != len(columns):
            return None
        levels = {column: rows[row] for column, row in zip(columns, marked, strict=True)}
        match [row for row in range(len(rows)) if row not in marked]:
            case []:
                return FactorCoding(columns, levels, levels[columns[0]], columns[0])
            case [row]:
                return FactorCoding(columns, levels, rows[row], None)
        return None


def _is_code(values: Vector) -> bool:
    """Whether these distinct values are a dummy's, or a sum or Helmert code's, in any units."""
    if values.size != _MOST_CODES:
        return values.size == 2
    ratio = (values[2] - values[1]) / (values[1] - values[0])
    is_weighted_sum_code = abs(values[1]) < _ROUNDING * np.ptp(values)
    return is_weighted_sum_code or abs(ratio - round(ratio)) < _TYPED * ratio


def _standardised(values: Matrix) -> Matrix:
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _residuals(y: Vector, centred: Matrix) -> Vector:
    y = y - y.mean()
    return y - centred @ np.linalg.lstsq(centred, y)[0]


def _is_made_of(products: dict[int, Product], columns: tuple[int, int], part: int) -> bool:
    return any(
        k == part or (k in products and _is_made_of(products, products[k].of, part))
        for k in columns
    )


def _depth(products: dict[int, Product], column: int) -> int:
    return 1 + max(_depth(products, k) for k in products[column].of) if column in products else 0
