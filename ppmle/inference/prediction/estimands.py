"""What ``marginal_effects`` estimates: a contrast or a slope for each predictor asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from pytensor.graph import Variable

from ppmle.arrays import Array, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on
from ppmle.inference.prediction.design import ColumnRelations, FactorCoding
from ppmle.inference.prediction.predictive_state import effect_names
from ppmle.inference.prediction.scenario import Names, Scenario
from ppmle.model.labels import kept_and_dropped, keys_of, owner_of
from ppmle.model.new_data import predictors
from ppmle.model.new_data.substitution import container, containers
from ppmle.model.var_names import chosen_elements
from ppmle.text.wording import listing

type Data = dict[Variable, Array]


@dataclass(frozen=True, eq=False)
class Contrast:
    label: str
    kind: str
    before: Data
    after: Data


@dataclass(frozen=True, eq=False)
class Slope:
    """``rates`` says how fast the data change with the predictor, whose spread is ``unit``."""

    label: str
    rates: Data
    unit: float
    kind: str = "slope"


class DataColumns:
    """The columns of the ``pm.Data`` that have the same rows, side by side."""

    def __init__(
        self, scenario: Scenario, axes: Mapping[Variable, int], codes: set[Variable]
    ) -> None:
        self._graph, self._axes, self.fields, self.slices = scenario.graph, axes, {}, {}
        self.labels, self.owners = list[str](), list[Variable]()
        for variable, axis in axes.items():
            whole = scenario.fitted.field(variable.name, np.shape(scenario.fitted.data[variable]))
            self.fields[variable] = field = whole.without_axis(axis)
            self.slices[variable] = slice(len(self.labels), len(self.labels) + field.size)
            self.labels += field.labels
            self.owners += [variable] * field.size
        self.seen, self.values = self._joined(scenario.fitted.data), self._joined(self._graph.data)
        self.varies = np.isfinite(self.seen).all(axis=0) & (self.seen != self.seen[0]).any(axis=0)
        is_number = [owner not in codes for owner in self.owners]
        self.design = ColumnRelations(self.seen, self.varies & is_number)

    def factor_of(self, column: int) -> FactorCoding | None:
        return next((f for f in self.design.factors if column in f.columns), None)

    def at(self, columns: list[int], values: Any) -> Data:
        """The data when every row has these values in these columns."""
        pairs = zip(columns, values, strict=True)
        new = {column: np.full(len(self.values), value, float) for column, value in pairs}
        return self._data(self.design.completed(new, self.values), self.values)

    def rates(self, column: int) -> Data:
        return self._data(self.design.tangents(column, self.values), np.zeros(self.values.shape))

    def by_name(self, rows: Matrix) -> dict[str, Array]:
        """Any number of rows of all the columns, as the values of each ``pm.Data``."""
        blocks = {
            v: rows[:, own].reshape(-1, *self.fields[v].shape) for v, own in self.slices.items()
        }
        return {v.name: np.moveaxis(block, 0, self._axes[v]) for v, block in blocks.items()}

    def _joined(self, data: Mapping[Variable, Array]) -> Matrix:
        arrays = [np.moveaxis(np.atleast_1d(data[v]), axis, 0) for v, axis in self._axes.items()]
        return np.hstack([array.reshape(len(array), -1) for array in arrays], dtype=float)

    def _data(self, columns: Mapping[int, Vector], rest: Matrix) -> Data:
        data = {}
        for variable in dict.fromkeys(self.owners[column] for column in columns):
            own, axis = self.slices[variable], self._axes[variable]
            parts = [columns.get(k, rest[:, k]) for k in range(own.start, own.stop)]
            block = np.column_stack(parts).reshape(-1, *self.fields[variable].shape)
            block = np.moveaxis(block, 0, axis)
            data[variable] = block.reshape(np.shape(self._graph.data[variable]))
        return data


class Estimands:
    """The contrasts and slopes of one variable, which has ``n_rows`` rows at the fitted data."""

    def __init__(self, scenario: Scenario, name: str, n_rows: int) -> None:
        self._scenario, self._name, self._n_rows = scenario, name, n_rows
        fitted, term = scenario.fitted, scenario.terms.get(name)
        outputs = (
            predictors.arguments_of(term) if term else fitted.express([fitted.deterministics[name]])
        )
        outputs += [v for own in scenario.discrete_latents() for v in predictors.arguments_of(own)]
        self._reaching = [v for v in containers(fitted).values() if depends_on(outputs, [v])]
        self._codes = {v for v in self._reaching if predictors.holds_categories(fitted, v, outputs)}
        shapes = {v: np.shape(fitted.data[v]) for v in self._reaching}
        self._with_rows = {v: shape.index(n_rows) for v, shape in shapes.items() if n_rows in shape}
        others = shapes.keys() - self._with_rows
        self._tables = {v: DataColumns(scenario, {v: 0}, self._codes) for v in others}
        self.by_row: DataColumns | None = None
        if self._with_rows:
            self.by_row = DataColumns(scenario, self._with_rows, self._codes)
            self._tables |= dict.fromkeys(self._with_rows, self.by_row)

    def holds_codes(self, variable: Variable) -> bool:
        return variable in self._codes

    def asked(self, var_names: Names, contrasts: Mapping | None) -> list[Contrast | Slope]:
        keys, found = keys_of(var_names), list[Contrast | Slope]()
        if keys or not contrasts:
            for table, column in self._columns(keys):
                found += self._usual(table, column, keys)
        for key, pair in (contrasts or {}).items():
            for table, column in self._columns(keys_of(key)):
                found.append(self._given(table, column, pair, is_alone=not keys))
        if not found:
            raise ModelError(
                f"No pm.Data that varies has a value for each row of {self._name}, other than the "
                "codes of its random groups. A predictor that was given as a plain array cannot be "
                "changed: declare it with pm.Data."
            )
        return found

    def _columns(self, keys: list[str]) -> Iterator[tuple[DataColumns, int]]:
        fitted = self._scenario.fitted
        known = containers(fitted)
        for key in chain(*kept_and_dropped(keys, known)):
            owner = owner_of(key, known) or key
            if container(fitted, owner, "var_names") not in self._reaching:
                raise ModelError(f"{self._name} does not depend on the pm.Data {owner}.")
        responses = [fitted.model.rvs_to_values[rv] for rv in fitted.model.observed_RVs]
        try:
            chosen = chosen_elements(
                keys,
                [v.name for v in self._reaching],
                lambda name: self._tables[known[name]].fields[known[name]],
                "var_names: the fit has no {key}. {hint}",
                default=[v.name for v in self._with_rows if v not in responses],
            )
        except ModelError as error:
            raise ModelError(str(error).replace("parameter", "predictor")) from None
        for name, positions in chosen.items():
            table = self._tables[variable := known[name]]
            yield from ((table, table.slices[variable].start + k) for k in positions.tolist())

    def _usual(self, table: DataColumns, column: int, keys: list[str]) -> list[Contrast | Slope]:
        """What suits a column that was named, or whose ``pm.Data`` was asked for, or neither."""
        label, variable = table.labels[column], table.owners[column]
        factor = table.factor_of(column)
        is_needless = not table.varies[column] or self.groups_of(variable, factor)
        is_skipped = column in table.design.products or (is_needless and variable.name not in keys)
        if is_skipped and label not in keys:
            return []
        self._require_changeable(table, column)
        if factor:
            is_reference = column == factor.reference_column and label not in keys
            return [] if is_reference else [_of_level(table, factor, column)]
        levels = np.unique(seen := table.seen[:, column])
        if variable in self._codes or np.array_equal(levels, [0, 1]):
            others, is_alone = levels[1:] if levels.size > 1 else levels, levels.size <= 2
            return [self._contrast(table, column, levels[0], b, is_alone=is_alone) for b in others]
        unit = float(np.nanstd(seen) or np.nanmax(np.abs(seen)) or 1.0)
        return [Slope(label, table.rates(column), unit)]

    def _given(self, table: DataColumns, column: int, pair: Any, *, is_alone: bool) -> Contrast:
        label, variable = table.labels[column], table.owners[column]
        try:
            a, b = map(float, pair)
        except (TypeError, ValueError):
            raise ModelError(
                f"contrasts: {label} needs two numbers, from and to, not {pair!r}."
            ) from None
        self._require_changeable(table, column)
        if variable in self._codes:
            predictors.require_codes(self._scenario.fitted, variable, np.array([a, b]), "contrasts")
        if (factor := table.factor_of(column)) is None:
            return self._contrast(table, column, a, b, is_alone=is_alone)
        usual, own = _of_level(table, factor, column), factor.columns.index(column)
        ends = {factor.reference[own]: usual.before, factor.levels[column][own]: usual.after}
        if not {a, b} <= ends.keys():
            raise ModelError(
                f"contrasts: {label} is a dummy column of a factor, so it goes only between "
                f"{' and '.join(f'{end:g}' for end in ends)}."
            )
        kind = f"{b:g} - {a:g}"
        return Contrast(label if is_alone else f"{label}: {kind}", kind, ends[a], ends[b])

    def _contrast(
        self, table: DataColumns, column: int, a: float, b: float, *, is_alone: bool
    ) -> Contrast:
        label, kind = table.labels[column], f"{b:g} - {a:g}"
        ends = [table.at([column], [value]) for value in (a, b)]
        old = np.asarray(self._scenario.fitted.data[owner := table.owners[column]])
        if owner in self._codes and old.dtype.kind in "iu" and a % 1 == b % 1 == 0:
            ends = [{owner: end[owner].astype(np.int64)} for end in ends]
        return Contrast(label if is_alone else f"{label}: {kind}", kind, *ends)

    def groups_of(self, variable: Variable, factor: FactorCoding | None) -> set[str]:
        """The random effects whose groups these data name."""
        graph, effects = self._scenario.problem.graph, effect_names(self._scenario.problem)
        if not effects or not (variable in self._codes or factor):
            return set()
        return predictors.effects_picked(graph, variable, effects)

    def _require_changeable(self, table: DataColumns, column: int) -> None:
        label, variable = table.labels[column], table.owners[column]
        if product := table.design.products.get(column):
            a, b = (table.labels[k] for k in product.of)
            raise ModelError(
                f"{label} is the product of {a} and {b}, so it cannot change alone. Their effects "
                "go through it."
            )
        factor = table.factor_of(column)
        is_dummy = factor or np.array_equal(np.unique(table.seen[:, column]), [0, 1])
        if is_dummy and (nested := table.design.nested_in(factor.columns if factor else [column])):
            raise ModelError(
                f"{label} cannot change alone, as each level has a column of its own: "
                f"{listing(table.labels[k] for k in nested)}. Give their predictor as one column, "
                "with its products with the dummies, or choose other effects with var_names."
            )
        groups, state = self.groups_of(variable, factor), self._scenario.state
        if groups and state.population:
            raise ModelError(
                f"{label} names the units of {listing(groups)}, which is averaged over."
            )
        if not groups.isdisjoint(state.new_effects):
            raise ModelError(
                f"{label} names the groups of a random effect, which are averaged over. Pass "
                "new_groups=False to compare the fitted groups."
            )


def _of_level(table: DataColumns, factor: FactorCoding, column: int) -> Contrast:
    """The level that a column marks, against the reference."""
    label, level = table.labels[column], factor.levels[column]
    if column == factor.reference_column:
        raise ModelError(
            f"{label} marks the level that the others of its factor are compared with."
        )
    if factor.reference_column is not None:
        kind = f"{label} - {table.labels[factor.reference_column]}"
    else:
        kind = f"{label} - reference" if factor.reference.any() else f"{level.max():g} - 0"
    before, after = (table.at(factor.columns, end) for end in (factor.reference, level))
    return Contrast(label, kind, before, after)
