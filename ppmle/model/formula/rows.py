"""The graph of a formula's model at other rows, in the variables of the model that was fitted."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppmle.arrays import Array, Indices
from ppmle.errors import ModelError
from ppmle.graph.rebuilding import building, new_input, with_inputs_replaced
from ppmle.model.formula.formula import Formula, FormulaTerm, LinearPredictor
from ppmle.model.reader import Declaration, ModelGraph
from ppmle.model.roles import free_variables_in
from ppmle.model.terms import Term, log_density
from ppmle.text.wording import counted, row_numbers

ROW_DIM = "__obs__"  # Bambi's name for it.


def formula_of(declared: Declaration) -> Formula | None:
    """That of a model that came from Bambi."""
    return getattr(declared.written, "bambi_formula", None)


def effects_of(graph: ModelGraph, term: FormulaTerm) -> set[str]:
    """The free variables that a term's coefficients are made of."""
    return {rv.name for rv in free_variables_in(graph.model, [graph.model[term.name]])}


def as_rows(formula: Formula, data: Any) -> tuple[pd.DataFrame, bool]:
    """What was given as ``data``, and whether it only sets some columns of the fitted rows."""
    if data is None or isinstance(data, pd.DataFrame):
        return (formula.rows, True) if data is None else (data, False)
    if not isinstance(data, Mapping):
        raise ModelError(f"data takes a DataFrame, or a dict of its columns, not {data!r}.")
    known = [*formula.variables, *formula.response_columns, *formula.group_columns]
    if all(np.ndim(value) == 0 for value in data.values()):
        for name in data:
            formula.require_variable(name, "data", known)
        if set(known) - set(data):
            return formula.rows.assign(**data), True
        return pd.DataFrame(data, [0]), False
    try:
        return pd.DataFrame(data), False
    except ValueError as error:
        raise ModelError(f"data: the columns do not make a table: {error}.") from None


class FormulaRows:
    """``graph`` has the response and the family's parameters at ``rows``.

    Each term's columns are an input of it, so ``data`` can set it to as many other rows.
    The ``new_effects`` are those for which any group will do, as all are alike.
    """

    def __init__(
        self, formula: Formula, rows: pd.DataFrame, graph: ModelGraph, new_effects: Collection[str]
    ) -> None:
        self.formula, self._model = formula, graph.model
        grouped = [term for term in formula.terms if term.groups]
        self._new = {t for t in grouped if not effects_of(graph, t).isdisjoint(new_effects)}
        needed = [*formula.variables, *formula.response_columns]
        for term in grouped:
            names = term.group_columns
            needed += names if term not in self._new or set(names) <= set(rows.columns) else []
        counts = formula.response.counts.expression.columns if formula.response.counts else ()
        needed += counts if set(counts) <= set(rows.columns) else []
        is_fitted = rows is formula.rows
        self.rows = rows if is_fitted else formula.checked(rows, list(dict.fromkeys(needed)))
        self.inputs = {term: _input(formula.design(term, self.rows)) for term in formula.terms}
        self._groups = {term: _input(self._codes(term, self.rows)) for term in grouped}
        inputs = [*self.inputs.values(), *self._groups.values()]
        data = {variable: variable.get_value(borrow=True) for variable in inputs}
        with building():
            self.predictors = {p.parameter: self._linear(p) for p in formula.predictors}
            parameters, rv, observed = self._response()
        symbol = new_input(name := formula.response.name, rv.dtype, observed.shape)
        distribution = with_inputs_replaced(rv, graph.substitutes)
        logp = log_density(name, distribution, [symbol])
        response = Term(name, logp, (len(rows),), distribution, symbol, observed.shape)
        self.graph = replace(
            graph.with_data({**data, symbol: observed.astype(rv.dtype)}),
            given_terms=(response,),
            deterministics={**graph.deterministics, **parameters},
            coords={**graph.coords, ROW_DIM: rows.index},
        )

    def data(self, rows: pd.DataFrame, changed: str | None = None) -> dict[Variable, Array]:
        """The inputs of the graph at these rows, or just those that a ``changed`` column enters.

        The trials and limits stay as they were.
        """
        designs = {v: t for t, v in self.inputs.items() if changed in (None, *t.columns)}
        groups = {v: t for t, v in self._groups.items() if changed in (None, *t.group_columns)}
        found = {v: self.formula.design(term, rows) for v, term in designs.items()}
        return found | {v: self._codes(term, rows) for v, term in groups.items()}

    def averages_over(self, column: str) -> bool:
        """Whether the column names the groups of a new effect."""
        return any(term.name in self.formula.effects_by(column) for term in self._new)

    def require_distinct_groups(self) -> None:
        """Rows that are drawn together share an effect only if they share a group."""
        for term in self._new:
            if (count := self._labels(term, self.rows).max() + 1) > term.n_groups:
                raise ModelError(
                    f"data has {count:,} groups for {term.name}, and no more than the "
                    f"{counted(term.n_groups, 'fitted group')} can be drawn at a time."
                )

    def _codes(self, term: FormulaTerm, rows: pd.DataFrame) -> Indices:
        is_named = set(term.group_columns) <= set(rows.columns)
        codes = self.formula.group_codes(term, rows) if is_named else np.full(len(rows), -1)
        if (unseen := codes < 0).any() and term in self._new:
            return self._labels(term, rows) % term.n_groups
        if unseen.any():
            raise ModelError(
                f"data: the fit has no estimate of {term.name} for the group in "
                f"{row_numbers(unseen)}. For a random effect, pass new_groups=True."
            )
        return codes

    def _labels(self, term: FormulaTerm, rows: pd.DataFrame) -> Indices:
        """The groups in these rows, counted from 0. Without their columns, each row is one."""
        if not set(term.group_columns) <= set(rows.columns):
            return np.arange(len(rows))
        each = [pd.factorize(self.formula.evaluated(part, rows))[0] for part in term.groups]
        return np.unique(each, axis=1, return_inverse=True)[1].ravel()

    def _linear(self, predictor: LinearPredictor) -> Variable:
        """It has a last axis of categories if the coefficients do."""
        total = []
        for term in predictor.terms:
            columns = self.inputs[term]
            if term.is_offset:
                total.append(columns)
                continue
            coefficients, width = self._model[term.name], columns.type.shape[1]
            if term.groups:
                own = coefficients.reshape((term.n_groups, width, -1))[self._groups[term]]
                total.append((own * columns[:, :, None]).sum(axis=1))
            else:
                total.append(pt.dot(columns, coefficients.reshape((width, -1))))
        categories = self._n_coefficient_columns
        eta = pt.zeros((len(self.rows), categories or 1))
        for part in total:
            eta += pt.specify_shape(part, (len(self.rows), part.type.shape[1] or categories or 1))
        return eta if categories else eta[:, 0]

    @property
    def _n_coefficient_columns(self) -> int:
        """For a categorical or multivariate response, how many each term has; else 0."""
        coords, name = self._model.coords, self.formula.response.name
        dims = {
            d for t in self.formula.terms for d in self._model.named_vars_to_dims.get(t.name, ())
        }
        own = [dim for dim in dims if dim in (f"{name}_reduced_dim", f"{name}_dim")]
        return len(coords[own[0]]) if own else 0

    def _response(self) -> tuple[dict[str, Variable], Variable, Array]:
        """The family's parameters by name, the distribution, and stand-ins for its values.

        This is how Bambi declares it, but without censoring or weights, which new rows lack.
        """
        from bambi.backend import PyMCModel
        from bambi.backend.utils import get_distribution_from_likelihood, get_linkinv

        response, parameters = self.formula.response, {}
        family = response.family
        arguments: dict[str, Any] = {"observed": self._stand_ins()}
        for key, given in response.constants.items():
            arguments[key] = self._model[given] if isinstance(given, str) else given
        for predictor in self.formula.predictors:
            key = predictor.parameter
            eta = self.predictors[key]
            if key == family.likelihood.parent and hasattr(family, "transform_backend_eta"):
                eta = family.transform_backend_eta(eta, arguments)
            inverse_link = get_linkinv(family.link[key], PyMCModel.INVLINKS)
            parameters[predictor.name] = arguments[key] = inverse_link(eta)
        if hasattr(family, "transform_backend_kwargs"):
            arguments = family.transform_backend_kwargs(arguments)
        observed = np.atleast_1d(arguments.pop("observed"))
        declare = get_distribution_from_likelihood(family.likelihood)
        with pm.Model(model=None):
            rv = declare("response", **arguments, shape=observed.shape)
        if any(response.limits):
            lower, upper = (p and self.formula.values(p, self.rows)[:, 0] for p in response.limits)
            rv = pm.Truncated.dist(declare.dist(**arguments), lower, upper, shape=observed.shape)
        return parameters, rv, observed

    def _stand_ins(self) -> Array:
        response, count = self.formula.response, len(self.rows)
        if self.rows is self.formula.rows:
            return response.values
        if response.trials:
            trials = self.formula.values(response.trials, self.rows)[:, 0]
            if (bad := (trials < 0) | (trials % 1 != 0)).any():
                raise ModelError(
                    f"data: {response.trials.name} is no number of trials in {row_numbers(bad)}."
                )
            return np.column_stack([np.zeros(count), trials]).astype(np.int64)
        if not response.counts:
            return np.repeat(response.values[:1], count, axis=0)
        if set(response.counts.expression.columns) <= set(self.rows.columns):
            return self.formula.values(response.counts, self.rows).astype(np.int64)
        # One trial in each row makes the mean the probabilities.
        return np.eye(1, response.values.shape[1], dtype=np.int64).repeat(count, axis=0)


def _input(values: Array) -> Variable:
    """It is shared because one of Bambi's families evaluates the shape of its argument."""
    return pytensor.shared(values, shape=values.shape, borrow=True)
