"""What ``marginal_effects`` estimates for a formula, whose predictors are columns of its data."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.inference.prediction.estimands import Contrast, Data, Slope
from ppmle.inference.prediction.scenario import Names
from ppmle.likelihood import differences
from ppmle.model.formula.expressions import Column
from ppmle.model.formula.formula import Part, interaction, is_time
from ppmle.model.formula.rows import FormulaRows
from ppmle.model.labels import keys_of
from ppmle.model.var_names import chosen_names


class FormulaEstimands:
    """Each predictor changes in every term that it enters."""

    def __init__(self, rows: FormulaRows) -> None:
        self._rows, self._formula = rows, rows.formula

    def asked(self, var_names: Names, contrasts: Mapping | None) -> Iterator[Contrast | Slope]:
        """One at a time, since each holds columns of the design."""
        formula, keys, names = self._formula, keys_of(var_names), list[str]()
        known = list(dict.fromkeys([*formula.variables, *formula.group_columns]))
        if keys or not contrasts:
            unknown = "var_names: the formula has no predictor {key}. {hint}"
            usual = [name for name in formula.covariates if not self._is_date(name)]
            names = chosen_names(keys, known, unknown, default=usual)
        if not (names or contrasts):
            raise ModelError("The formula has no predictor, other than offsets, times and groups.")
        for name in names:
            yield from self._usual(name)
        for name, pair in (contrasts or {}).items():
            formula.require_variable(name, "contrasts", known)
            if isinstance(pair, str) or np.shape(pair) != (2,):
                raise ModelError(f"contrasts: {name} needs two values, from and to, not {pair!r}.")
            a, b = pair
            yield self._contrast(name, a, b, f"{name}: {_kind(a, b)}" if keys else name)

    def _is_date(self, name: str) -> bool:
        return is_time(self._formula.rows[name]) and self._formula.levels_of(name) is None

    def _usual(self, name: str) -> Iterable[Contrast | Slope]:
        if self._is_date(name):
            raise ModelError(f"{name} holds times, so it has no slope. Give two in contrasts=.")
        if (levels := self._formula.levels_of(name)) is None:
            return [self._slope(name)]
        reference = self._formula.reference_of(name)
        # The labels are those of the coefficients, where these are in the usual coding.
        is_dummy = all(part.levels is None for part in self._formula.parts_with(name))
        is_dummy &= len(levels) == 2 and name not in self._formula.group_columns
        return (
            self._contrast(name, reference, level, name if is_dummy else f"{name}[{level}]")
            for level in levels
            if level != reference
        )

    def _contrast(self, name: str, a: Any, b: Any, label: str) -> Contrast:
        rows = self._rows
        if name not in self._formula.variables and rows.averages_over(name):
            raise ModelError(
                f"{name} names the groups of a random effect, which are averaged over. Pass "
                "new_groups=False to compare the fitted groups."
            )
        ends = (rows.rows.assign(**{name: value}) for value in (a, b))
        before, after = (rows.data(self._formula.checked(end, end.columns), name) for end in ends)
        return Contrast(label, _kind(a, b), before, after)

    def _slope(self, name: str) -> Slope:
        formula, rows = self._formula, self._rows.rows
        seen = formula.rows[name].to_numpy(float)
        unit = float(seen.std() or np.abs(seen).max() or 1.0)
        own = {part: self._rates(part, name, unit) for part in formula.parts_with(name)}
        rates: Data = {}
        for term, variable in self._rows.inputs.items():
            # The product rule.
            for moving in (part for part in term.parts if part in own and own[part].any()):
                factors = [own[p] if p is moving else formula.values(p, rows) for p in term.parts]
                rates[variable] = rates.get(variable, 0) + interaction(factors, len(rows))
        return Slope(name, rates, unit, "slope" if rates else "step")

    def _rates(self, part: Part, name: str, unit: float) -> Matrix:
        """How fast a part's columns change with the predictor. Steps and factors do not."""
        formula, rows = self._formula, self._rows.rows
        shape = formula.values(part, rows).shape
        if part.levels is not None or isinstance(part.expression, Column):
            return np.full(shape, float(part.levels is None))

        def moved(distance: float) -> Vector:
            shifted: pd.DataFrame = rows.assign(**{name: rows[name] + distance})
            return formula.values(part, shifted).ravel()

        steps = differences.settled_steps(moved, unit, np.full(shape[0] * shape[1], True))
        rates = np.zeros(steps.size)
        for step in np.unique(steps[np.isfinite(steps)]):
            nodes = differences.nodes(differences.CENTRAL, step)
            values = [moved(at) for at, _ in nodes]
            # Taken from the first, so that what does not change has no slope from rounding.
            slopes = sum(w * (v - values[0]) for (_, w), v in zip(nodes, values, strict=True))
            rates = np.where(steps == step, slopes, rates)
        if rates.any() and np.isnan(steps).any():
            raise ModelError(
                f"{part.name} has no slope in {name} in some rows. Give two values to compare in "
                "contrasts=."
            )
        return rates.reshape(shape)


def _kind(a: Any, b: Any) -> str:
    return " - ".join(f"{end:g}" if isinstance(end, float) else f"{end}" for end in (b, a))
