"""The predictors in the mean of a response, be they a formula's, ``pm.Data`` or plain arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy.interpolate import PchipInterpolator

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.graph.analysis.dependence import dependents, value_ancestors
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import typed_as
from ppmle.graph.rebuilding import new_input, rebuild
from ppmle.inference.means.predictors import Predictors
from ppmle.inference.prediction.design import ColumnRelations
from ppmle.likelihood.function import GraphFunction
from ppmle.model.formula.formula import is_time
from ppmle.model.formula.rows import FormulaRows
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Space

# Gives the inputs of a graph at some rows of a design.
type RowData = Callable[[Matrix], dict[Variable, Array]]

_MOST_RELATED_ROWS = 2000  # A relation between columns that holds in this many rows holds in all.
# With fewer distinct values than this, two columns may be in the same order by chance.
_TELLING_COUNT = 8
_ROUNDING = 1e-9  # The basis functions of a spline add up to 1 within this.


@dataclass(frozen=True, eq=False)
class Design:
    """A column for each distinct predictor, however often the model uses it.

    Attributes:
        values: A row for each declared row of the response.
        names: What the model calls each column, or "".
        is_code: Whether a column picks elements, as in ``effect[group]``.
        is_basis: Whether it is one of a spline's columns, which cannot change alone.
        used: The rows that count in the fit.
    """

    values: Matrix
    names: Sequence[str]
    is_code: Mask
    is_basis: Mask
    used: Mask

    @classmethod
    def of(cls, formula: Variable, graph: ModelGraph, used: Mask) -> "Design":
        codes, found = _codes(formula), dict[bytes, tuple[Vector, str, bool, bool]]()
        for variable, array in _row_arrays(formula, graph, used.size).items():
            names, is_basis = _column_names(variable, graph, array), _is_basis(array)
            for name, column in zip(names, _columns(array), strict=True):
                _, known, is_code, _ = found.get(
                    key := column.tobytes(), (column, "", False, False)
                )
                found[key] = column, known or name, is_code or variable in codes, is_basis
        columns, labels, *masks = zip(*found.values(), strict=True) if found else [()] * 4
        are_codes, are_bases = (np.array(mask, dtype=bool) for mask in masks)
        return cls(np.reshape(columns, (-1, used.size)).T, labels, are_codes, are_bases, used)

    @cached_property
    def seen(self) -> Matrix:
        return self.values[self.used]

    @cached_property
    def counts(self) -> Array:
        """How many distinct values each column takes."""
        return np.array([np.unique(column).size for column in self.seen.T], dtype=int)

    @cached_property
    def is_categorical(self) -> Mask:
        return self.is_code | (self.counts <= 2)

    @cached_property
    def relations(self) -> ColumnRelations:
        step = -(-len(self.seen) // _MOST_RELATED_ROWS)
        some = self.seen[::step]
        return ColumnRelations(some, ~self.is_code & ~self.is_basis & (np.ptp(some, axis=0) > 0))

    def transforms_of(self, k: int) -> list[int]:
        """The other columns that only rise or only fall with this one, as its logarithm does."""
        if self.counts[k] < _TELLING_COUNT:
            return []
        order = np.argsort(self.seen[:, k])
        signs = np.sign(np.diff(self.seen[order], axis=0))
        is_tied = (signs == signs[:, [k]]).all(axis=0) | (signs == -signs[:, [k]]).all(axis=0)
        return [j for j in np.flatnonzero(is_tied & ~self.is_code).tolist() if j != k]

    def label(self, k: int, value: float) -> str:
        """What to call a level of a column."""
        return f"{value:g}"

    def with_level(self, held: Vector, k: int, value: float) -> Vector:
        """The row with this value in a column, and other dummies of its factor to match."""
        own = next((f.columns for f in self.relations.factors if k in f.columns), [k])
        codings = self.seen[self.seen[:, k] == value][:, own]
        rows, counts = np.unique(codings, axis=0, return_counts=True)
        row = held.copy()
        row[own] = rows[counts.argmax()]
        return row

    def along(self, k: int, grid: Vector, held: Vector) -> Matrix:
        """Rows like ``held``, in which column k, and all that is made of it, follows the grid."""
        rows, changed = np.tile(held, (grid.size, 1)), {k: grid}
        if self.is_categorical[k]:
            rows = np.array([self.with_level(held, k, value) for value in grid])
        changed |= {j: rows[:, j] for j in np.flatnonzero(self.is_categorical).tolist() if j != k}
        knots, first = np.unique(self.seen[:, k], return_index=True)
        for j in self.transforms_of(k):
            changed[j] = PchipInterpolator(knots, self.seen[first, j])(grid)
        for j, column in self.relations.completed(changed, rows).items():
            rows[:, j] = column
        return rows


@dataclass(frozen=True, eq=False)
class FormulaDesign(Design):
    """A column for each predictor of a formula, which says itself what is made of what.

    A factor's column holds the positions of its ``levels``. Dates have no column, and are held
    at their means, in ``times``.
    """

    levels: Mapping[str, list]
    times: Mapping[str, Any]

    @classmethod
    def of_formula(cls, predictors: Predictors, used: Mask) -> "FormulaDesign":
        rows, levels = predictors.rows, predictors.levels
        times = {k: own.mean() for k, own in rows.items() if is_time(own) and k not in levels}
        rows = rows.drop(columns=list(times))
        columns = [
            pd.Index(levels[name]).get_indexer(own) if name in levels else own
            for name, own in rows.items()
        ]
        values, is_code = (
            np.array(columns, float).reshape(-1, len(rows)).T,
            rows.columns.isin(levels),
        )
        return cls(values, list(rows.columns), is_code, np.zeros_like(is_code), used, levels, times)

    @cached_property
    def is_categorical(self) -> Mask:
        return self.is_code

    @cached_property
    def relations(self) -> ColumnRelations:
        return ColumnRelations(self.seen, self.is_basis)

    def transforms_of(self, k: int) -> list[int]:
        return []

    def label(self, k: int, value: float) -> str:
        return str(self.levels[self.names[k]][int(value)])

    def table(self, rows: Matrix) -> pd.DataFrame:
        """The rows as the formula takes them."""
        columns = {
            name: pd.Index(self.levels[name])[own.astype(int)] if name in self.levels else own
            for name, own in zip(self.names, rows.T, strict=True)
        }
        return pd.DataFrame(columns).assign(**self.times)


class RowFunction:
    """A graph with a value for each row, as a function of the point at any rows of a design."""

    def __init__(self, output: Variable, space: Space, count: int, data: RowData) -> None:
        self.output, self.space, self._count, self._data = output, space, count, data
        self._function = GraphFunction(output, space)

    @classmethod
    def of_formula(cls, output: Variable, rows: FormulaRows, design: FormulaDesign) -> Self:
        def data(values: Matrix) -> dict[Variable, Array]:
            table = design.table(values)
            return rows.data(rows.formula.checked(table, table.columns))

        return cls(output, rows.graph.space, len(rows.rows), data)

    @classmethod
    def of(cls, formula: Variable, graph: ModelGraph, design: Design) -> Self:
        count, codes = len(design.values), _codes(formula)
        arrays = _row_arrays(formula, graph, count)
        places = {column.tobytes(): k for k, column in enumerate(design.values.T)}
        # A predictor that was given as whole numbers must also take the values between them.
        symbols = {
            v: new_input("rows", _dtype(v, v in codes), (None, *array.shape[1:]))
            for v, array in arrays.items()
        }
        columns = {
            symbols[v]: np.reshape([places[c.tobytes()] for c in _columns(array)], array.shape[1:])
            for v, array in arrays.items()
        }
        frozen = _summaries(formula, graph, list(arrays), count)
        [output] = rebuild(
            [formula], replace={v: typed_as(v, s) for v, s in symbols.items()} | frozen
        )

        def data(rows: Matrix) -> dict[Variable, Array]:
            return {v: rows[:, own].astype(v.dtype) for v, own in columns.items()}

        return cls(output, graph.with_data(data(design.values)).space, count, data)

    def at(self, rows: Matrix) -> list[GraphFunction]:
        """The graph takes as many rows as were fitted, so these are padded or split to that."""
        starts = range(0, len(rows), self._count)
        blocks = (rows[(start + np.arange(self._count)) % len(rows)] for start in starts)
        return [self._function.with_data({**self.space.data, **self._data(b)}) for b in blocks]


def _dtype(variable: Variable, is_code: bool) -> str:
    return variable.dtype if is_code or variable.dtype == "bool" else "float64"


def _row_arrays(formula: Variable, graph: ModelGraph, count: int) -> dict[Variable, Array]:
    """The formula's vectors and matrices of data that have a row for each observation."""
    leaves = (v for v in ancestors([formula]) if v.owner is None and v not in graph.space.inputs)
    arrays = {v: graph.data.get(v, getattr(v, "data", None)) for v in leaves}
    return {
        v: array
        for v, array in arrays.items()
        if isinstance(array, np.ndarray) and array.ndim in (1, 2) and len(array) == count
    }


def _columns(array: Array) -> Matrix:
    return array.reshape(len(array), -1).T.astype(float)


def _codes(formula: Variable) -> set[Variable]:
    indices = [v for node in nodes_of([formula], AdvancedSubtensor) for v in node.inputs[1:]]
    return value_ancestors(indices)


def _column_names(variable: Variable, graph: ModelGraph, array: Array) -> list[str]:
    if variable.name is None or array.ndim == 1:
        return [variable.name or ""] * array[0].size
    index = graph.field(variable.name, array.shape).coords[1]
    return [key if isinstance(key, str) else f"{variable.name}, column {key}" for key in index]


def _is_basis(array: Array) -> bool:
    """Whether each row holds fractions of one whole, as with B-splines."""
    if array.ndim == 1 or array.shape[1] < 3 or np.isin(array, (0, 1)).all():
        return False
    return bool(array.min() >= 0 and array.sum(axis=1).max() <= 1 + _ROUNDING)


def _summaries(
    formula: Variable, graph: ModelGraph, arrays: Sequence[Variable], count: int
) -> dict[Variable, Variable]:
    """Sums over the rows, as in ``x - x.mean()``, which must keep their fitted values."""
    of_data = dependents([formula], arrays) - dependents([formula], graph.space.inputs)
    sums = [node.out for node in nodes_of([formula], CAReduce) if node.out in of_data]
    values = zip(sums, evaluate(sums, graph.at_anchor), strict=True)
    return {v: pt.constant(value) for v, value in values if count not in np.shape(value)}
