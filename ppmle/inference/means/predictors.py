"""A fit's predictors as the columns of a table, whether they are a formula's or ``pm.Data``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on
from ppmle.inference.prediction.design import FactorCoding
from ppmle.inference.prediction.estimands import DataColumns, Estimands
from ppmle.inference.prediction.scenario import Scenario
from ppmle.model.formula.formula import Formula
from ppmle.model.formula.rows import effects_of
from ppmle.model.new_data.predictors import code_labels
from ppmle.model.response.declared import observed_rows
from ppmle.model.response.means import trials_of
from ppmle.problem.rows.alignment import per_observation
from ppmle.text.wording import suggestion


@dataclass(frozen=True, eq=False)
class Predictors:
    """What a table of rows to predict is made from.

    Attributes:
        rows: The value of each predictor in each declared row.
        levels: Those of the predictors that are factors.
        data: Turns a table of these columns into the ``data`` of a ``Scenario``.
        groups: The columns that name groups whose effects are averaged over.
    """

    rows: pd.DataFrame
    levels: Mapping[str, list]
    data: Callable[[pd.DataFrame], Any]
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)

    def require(self, name: Any, argument: str) -> None:
        if isinstance(name, str) and name in self.groups:
            raise ModelError(
                f"{argument}: {name} names the groups of a random effect, which are averaged "
                "over. Pass new_groups=False for the fitted groups."
            )
        if not isinstance(name, str) or name not in self.rows:
            advice = "" if self.rows.size else "Declare each predictor with pm.Data."
            raise ModelError(
                f"{argument}: the model has no predictor {name!r}. "
                + (suggestion(name, self.rows.columns) or advice)
            )


def predictors_of(scenario: Scenario, name: str) -> Predictors:
    """Those of this response or Deterministic, in a scenario at the fitted data."""
    if scenario.formula:
        return _of_formula(scenario, scenario.formula)
    term = scenario.terms.get(name) or next(iter(scenario.terms.values()))
    n_rows = (*observed_rows(scenario.fitted, term).shape, 1)[0]
    estimands = Estimands(scenario, name, n_rows)
    if (table := estimands.by_row) is None:
        return Predictors(pd.DataFrame(index=range(n_rows)), {}, lambda rows: None)
    return _OfData(scenario, estimands, table, trials_of(term)).predictors


def row_values(scenario: Scenario, name: str, given: Any, argument: str) -> pd.Series:
    """A predictor by its name, or values that were given, for each declared row of a response.

    Those of a factor are a ``Categorical``, in the order of its levels.
    """
    term, graph = scenario.terms[name], scenario.problem.graph
    if isinstance(given, str):
        known = predictors_of(scenario, name)
        if given in known.groups:
            return known.groups[given].astype("category")
        known.require(given, argument)
        levels = known.levels.get(given)
        found = known.rows[given]
        return found if levels is None else pd.Series(pd.Categorical(found, levels), name=given)
    rows, label = observed_rows(graph, term), str(getattr(given, "name", None) or argument)
    if len(scenario.terms) == 1 and rows.all():
        values = per_observation(graph, given, argument)
    elif (values := np.asarray(given)).shape != rows.shape:
        raise ModelError(f"{argument} needs a value for each of the {rows.size:,} rows of {name}.")
    dtype = given.dtype if isinstance(getattr(given, "dtype", None), pd.CategoricalDtype) else None
    return pd.Series(np.ravel(values), dtype=dtype, name=label).infer_objects()


def _of_formula(scenario: Scenario, formula: Formula) -> Predictors:
    graph, new = scenario.problem.graph, scenario.state.new_effects
    known = [t for t in formula.terms if t.groups and effects_of(graph, t).isdisjoint(new)]
    naming = [name for term in known for name in term.group_columns]
    trials = formula.response.trials.expression.columns if formula.response.trials else ()
    limits = [name for name in formula.response_columns if name not in trials]
    names = list(dict.fromkeys([*formula.variables, *naming, *limits]))
    levels = {name: own for name in names if (own := formula.levels_of(name)) is not None}
    others = [name for name in formula.group_columns if name not in names]
    ones = {name: 1 for name in trials if name not in names}
    return Predictors(
        formula.rows[names], levels, lambda rows: rows.assign(**ones), formula.rows[others]
    )


class _OfData:
    """The dummy columns of a factor are one predictor, and a product of others is none."""

    def __init__(
        self, scenario: Scenario, estimands: Estimands, table: DataColumns, trials: Any
    ) -> None:
        self._table, self._held = table, table.seen[0].copy()
        # For each predictor, its columns, and their values at each level if it has levels.
        self._columns: dict[str, tuple[list[int], dict[Any, Array] | None]] = {}
        rows, groups = {}, {}
        for k, (label, owner) in enumerate(zip(table.labels, table.owners, strict=True)):
            factor = table.factor_of(k)
            if trials is not None and depends_on([trials], [owner]):
                self._held[k] = 1
            elif table.varies[k] and k not in table.design.products:
                if factor and k != factor.columns[0]:
                    continue
                columns, seen = factor.columns if factor else [k], table.seen[:, k]
                levels = self._of_factor(factor) if factor else None
                if factor and len(columns) == table.fields[owner].size:
                    label = owner.name
                elif not factor and (estimands.holds_codes(owner) or {*seen} == {0, 1}):
                    codes = np.unique(seen).astype(int)
                    names = code_labels(scenario.problem.graph, owner, codes)
                    levels = dict(zip(names, codes[:, None], strict=True))
                values = seen if levels is None else _levels_in(table.seen[:, columns], levels)
                if estimands.groups_of(owner, factor).isdisjoint(scenario.state.new_effects):
                    self._columns[label], rows[label] = (columns, levels), values
                else:
                    groups[label] = values
        levels_of = {name: list(own) for name, (_, own) in self._columns.items() if own}
        frames = (pd.DataFrame(own, range(len(table.seen))) for own in (rows, groups))
        self.predictors = Predictors(next(frames), levels_of, self._data, next(frames))

    def _of_factor(self, factor: FactorCoding) -> dict[Any, Array]:
        marked = {self._table.labels[k]: values for k, values in factor.levels.items()}
        return (
            {"reference": factor.reference, **marked} if factor.reference_column is None else marked
        )

    def _data(self, rows: pd.DataFrame) -> dict[str, Array]:
        values = np.tile(self._held, (len(rows), 1))
        for name, (columns, levels) in self._columns.items():
            values[:, columns] = [levels[x] for x in rows[name]] if levels else rows[[name]]
        for k, column in self._table.design.completed(dict(enumerate(values.T)), values).items():
            values[:, k] = column
        return self._table.by_name(values)


def _levels_in(values: Array, levels: Mapping[Any, Array]) -> list:
    names = {tuple(np.asarray(own, dtype=float)): name for name, own in levels.items()}
    return [names[tuple(row)] for row in values]
