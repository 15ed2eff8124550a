"""The terms of a formula, and their columns of the design at any rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from ppmle.arrays import Array, Indices, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.model.formula.expressions import Column, Expression, plain
from ppmle.text.wording import listing, row_numbers, suggestion

# Values that differ by this share of the largest are the same but for the order of their sums.
_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class Part:
    """What stands between the colons of a term. A factor's ``coding`` has a row for each level."""

    name: str
    expression: Expression
    levels: pd.Index | None = None
    coding: Matrix | None = None


@dataclass(frozen=True, eq=False)
class FormulaTerm:
    """``name`` is that of its coefficients, if it has any. A group's effect has ``groups``."""

    name: str
    parts: tuple[Part, ...]
    groups: tuple[Part, ...] = ()
    is_offset: bool = False

    @property
    def is_common(self) -> bool:
        return not (self.groups or self.is_offset)

    @property
    def columns(self) -> list[str]:
        return _columns(self.parts)

    @property
    def group_columns(self) -> list[str]:
        return _columns(self.groups)

    @property
    def n_groups(self) -> int:
        return prod(len(part.levels) for part in self.groups if part.levels is not None)

    def contains(self, other: "FormulaTerm") -> bool:
        """As ``a:b`` contains ``a``, and as any term contains the intercept."""
        return {part.name for part in self.parts} > {part.name for part in other.parts}


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """That of one ``parameter`` of the family, which the model has under ``name``."""

    parameter: str
    name: str
    terms: tuple[FormulaTerm, ...]


@dataclass(frozen=True, eq=False)
class Response:
    """What Bambi needs to declare the response for other rows.

    Attributes:
        name: That of the observed variable.
        family: Bambi's.
        constants: Each parameter of the family that has no formula: its name, or its value.
        values: The data, in the form that the family takes.
        levels: Those of a categorical response.
        trials: How many a binomial has.
        limits: Those of a truncated response, of which either may be None.
        counts: Those of a multinomial one, whose sum is its number of trials.
        weights: Those of ``weighted()``.
        is_censored: Whether it is ``censored()``.
        true_name: What is censored, if the model names the response for the whole call.
    """

    name: str
    family: Any
    constants: Mapping[str, str | float]
    values: Array
    levels: tuple | None = None
    trials: Part | None = None
    limits: tuple[Part | None, Part | None] = (None, None)
    counts: Part | None = None
    weights: Vector | None = None
    is_censored: bool = False
    true_name: str | None = None


@dataclass(frozen=True, eq=False)
class Formula:
    """``rows`` has the columns that it uses, in the rows that were fitted."""

    rows: pd.DataFrame
    predictors: tuple[LinearPredictor, ...]
    response: Response

    @property
    def terms(self) -> list[FormulaTerm]:
        return [term for predictor in self.predictors for term in predictor.terms]

    @cached_property
    def variables(self) -> list[str]:
        """The columns in any term, other than those that only name groups."""
        return _columns(part for term in self.terms for part in term.parts)

    @cached_property
    def covariates(self) -> list[str]:
        """Those of them that are not only in an offset."""
        return _columns(part for term in self.terms if not term.is_offset for part in term.parts)

    @cached_property
    def group_columns(self) -> list[str]:
        return _columns(part for term in self.terms for part in term.groups)

    @cached_property
    def response_columns(self) -> list[str]:
        """Those that set the trials or the limits of the response."""
        return _columns(filter(None, (self.response.trials, *self.response.limits)))

    def parts_with(self, column: str) -> list[Part]:
        return [p for term in self.terms for p in term.parts if column in p.expression.columns]

    def effects_by(self, column: str) -> list[str]:
        """The names of the effects whose groups this column names, alone or with others."""
        return [term.name for term in self.terms if column in term.group_columns]

    def require_variable(self, column: Any, argument: str, known: Collection[str]) -> None:
        if column not in known:
            raise ModelError(
                f"{argument}: the formula has no predictor {column!r}. {suggestion(column, known)}"
            )

    def levels_of(self, column: str) -> list | None:
        """Those of a column that is a factor, or holds zeros and ones, in the formula's order."""
        seen = self.rows[column]
        distinct = self.rows[~seen.duplicated()]
        grouping = (part for term in self.terms for part in term.groups)
        for part in [*self.parts_with(column), *grouping]:
            if part.levels is not None and part.expression.columns == (column,):
                codes = self.codes(part, distinct)
                if np.unique(codes).size == len(distinct):
                    return distinct[column].iloc[np.argsort(codes)].tolist()
        if is_time(seen):
            return None
        is_binary = len(distinct) == 2 and distinct[column].isin([0, 1]).all()
        return (
            None if is_number(seen) and not is_binary else distinct[column].sort_values().tolist()
        )

    def reference_of(self, column: str) -> Any:
        """The level that a factor's coding compares the others with, or else its first."""
        distinct = self.rows[~self.rows[column].duplicated()]
        for part in self.parts_with(column):
            if part.coding is not None and part.expression.columns == (column,):
                is_zero = ~self.values(part, distinct).any(axis=1)
                if is_zero.sum() == 1:
                    return distinct[column][is_zero].tolist()[0]
        return (self.levels_of(column) or [None])[0]

    def checked(self, rows: pd.DataFrame, needed: Collection[str]) -> pd.DataFrame:
        """These columns of new rows, in types like those that were fitted."""
        if missing := [name for name in needed if name not in rows]:
            advice = ""
            if set(missing) <= set(self.group_columns) - set(self.variables):
                advice = " For the population of groups, pass new_groups=True."
            elif self.response.trials and set(missing) <= {
                *self.response.trials.expression.columns
            }:
                advice = " With 1 trial in each row, the mean is the probability."
            raise ModelError(f"data lacks the column {listing(missing)} of the formula.{advice}")
        if not len(rows):
            raise ModelError("data has no rows.")
        return pd.DataFrame({name: self._like(name, rows[name]) for name in needed}, rows.index)

    def _like(self, name: str, given: Any) -> Any:
        if given.ndim > 1:
            raise ModelError(f"data has several columns named {name}.")
        if (gaps := given.isna().to_numpy()).any():
            raise ModelError(f"data: {name} is missing in {row_numbers(gaps)}.")
        seen = self.rows[name]
        if isinstance(seen.dtype, pd.CategoricalDtype):
            is_known = given.isin(seen.cat.categories).all()
            return given.astype(object).astype(seen.dtype if is_known else object).array
        if is_time(seen):
            try:
                return given.astype(seen.dtype).array
            except (TypeError, ValueError):
                raise ModelError(f"data: {name} needs times, as it had in the fit.") from None
        if not is_numeric_dtype(seen) or name not in self.variables + self.response_columns:
            return given.array
        try:
            numbers = pd.to_numeric(given if is_number(given) else given.astype(object)).to_numpy()
        except (TypeError, ValueError):
            raise ModelError(f"data: {name} needs numbers, as it had in the fit.") from None
        return numbers.astype(bool) if is_bool_dtype(seen) and set(numbers) <= {0, 1} else numbers

    def design(self, term: FormulaTerm, rows: pd.DataFrame) -> Matrix:
        """A term's columns. Those of a group's effect are what the effect multiplies."""
        found = interaction([self.values(part, rows) for part in term.parts], len(rows))
        if (bad := ~np.isfinite(found)).any():
            raise ModelError(f"data: the term {term.name} is not finite in {row_numbers(bad)}.")
        return found

    def values(self, part: Part, rows: pd.DataFrame) -> Matrix:
        if part.coding is None or part.levels is None:
            return self.evaluated(part, rows).astype(float).reshape(len(rows), -1)
        codes = self.codes(part, rows)
        # An ordered Categorical may have levels that no fitted row had, and so no estimate.
        if (unseen := ~np.isin(codes, self.codes(part, self.rows))).any():
            labels = pd.unique(self.evaluated(part, rows)[unseen]).tolist()
            raise ModelError(
                f"No fitted row has the level {listing(map(repr, labels))} of {part.name}. "
                + suggestion(labels[0], map(str, part.levels))
            )
        return part.coding[codes].astype(float)

    def codes(self, part: Part, rows: pd.DataFrame) -> Indices:
        """The position of each row's level, or -1. A label may be given as text or as a number."""
        assert part.levels is not None
        own, labels = pd.factorize(self.evaluated(part, rows))
        found = part.levels.get_indexer(pd.Index(labels, dtype=object))
        by_text = {str(level): k for k, level in enumerate(part.levels)}
        as_text = [by_text.get(str(label), -1) for label in labels]
        # A value that is missing has the code -1, and so picks the -1 that is appended.
        return np.append(np.where(found < 0, as_text, found), -1).astype(np.intp)[own]

    def group_codes(self, term: FormulaTerm, rows: pd.DataFrame) -> Indices:
        """The position of each row's group among the term's effects, or -1 if it has none."""
        codes = np.array([self.codes(part, rows) for part in term.groups])
        sizes = [len(part.levels) for part in term.groups if part.levels is not None]
        found = np.ravel_multi_index(tuple(codes), sizes, mode="clip")
        return np.where((codes < 0).any(axis=0), -1, found)

    def unseen_groups(self, rows: pd.DataFrame) -> Iterator[tuple[FormulaTerm, Mask]]:
        """For each group's effect whose columns are given, the rows of a group that is new."""
        for term in self.terms:
            if term.groups and set(names := term.group_columns) <= set(rows.columns):
                codes = self.group_codes(term, self.checked(rows, names))
                yield term, ~np.isin(codes, self.group_codes(term, self.rows))

    def evaluated(self, part: Part, rows: pd.DataFrame) -> Array:
        """What the part's expression gives in each row, before any coding."""
        if isinstance(part.expression, Column):
            return rows[part.expression.name].to_numpy()
        held, fitted = self._held(part)
        if rows is self.rows or not held.columns:
            return fitted if rows is self.rows else fitted[:1].repeat(len(rows), axis=0)
        # With the fitted rows beside them, new ones meet every level, as C() and binary() need.
        # Those come reversed, so that any dependence on a row's position shows.
        names = list(held.columns)
        both = pd.concat([rows[names], self.rows[names][::-1]], ignore_index=True)
        try:
            with np.errstate(all="ignore"):
                found = np.asarray(plain(held(both)))
        except Exception as error:  # The function may be the user's own.
            raise ModelError(f"{part.name} fails on the new rows: {error!r}") from error
        if len(found) != len(both) or not _are_same(found[len(rows) :][::-1], fitted):
            raise ModelError(
                f"A row's value of {part.name} depends on its position or on the other rows, so "
                "it has none for new ones. Compute it beforehand as a column of the data, or use "
                "center() or scale(), which keep their fitted values."
            )
        return found[: len(rows)]

    def _held(self, part: Part) -> tuple[Expression, Array]:
        if part not in self._cache:
            held = part.expression.with_summaries_held(self.rows)
            fitted = np.asarray(plain(held(self.rows)))
            self._cache[part] = held, fitted if fitted.ndim else np.full(len(self.rows), fitted)
        return self._cache[part]

    @cached_property
    def _cache(self) -> dict[Part, tuple[Expression, Array]]:
        return {}


def interaction(factors: Collection[Matrix], n_rows: int) -> Matrix:
    """Each product of one column of each, with the last changing fastest."""
    return reduce(
        lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(n_rows, -1),
        factors,
        np.ones((n_rows, 1)),
    )


def is_time(column: pd.Series) -> bool:
    """Whether it holds dates or durations, which are no factor and have no unit for a slope."""
    return column.dtype.kind in "mM"


def is_number(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def _columns(parts: Iterable[Part]) -> list[str]:
    return list(dict.fromkeys(name for part in parts for name in part.expression.columns))


def _are_same(found: Array, fitted: Array) -> bool:
    if fitted.dtype.kind != "f":
        return bool(np.array_equal(found, fitted))
    size = np.abs(fitted[np.isfinite(fitted)]).max(initial=0)
    return bool(np.allclose(found.astype(float), fitted, rtol=0, atol=_ROUNDING * size))
