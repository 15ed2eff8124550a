"""Reads the formula of a Bambi model, with its levels, knots and codings."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppmle.model.formula.expressions import Column, Value, expression_of
from ppmle.model.formula.formula import Formula, FormulaTerm, LinearPredictor, Part, Response


def read_formula(spec: Any) -> Formula | None:
    """None if it has a Gaussian process, which is no set of columns."""
    components = spec.conditional_parameters
    if any(component.hsgp_terms for component in components.values()):
        return None
    tables = [component.design.data for component in components.values()]
    arrays = {name: column.array for table in tables for name, column in table.items()}
    columns = pd.DataFrame(arrays, tables[0].index)
    predictors = tuple(
        LinearPredictor(
            name, own.alias or name, tuple(_term(t, columns) for t in own.terms.values())
        )
        for name, own in components.items()
    )
    return Formula(columns, predictors, _response(spec, columns))


def _term(term: Any, columns: pd.DataFrame) -> FormulaTerm:
    def parts(own: Any) -> tuple[Part, ...]:
        return tuple(_part(component, columns) for component in getattr(own, "components", ()))

    name, own = term.alias or term.name, term.term
    if hasattr(own, "factor"):
        groups = tuple(replace(part, coding=None) for part in parts(own.factor))
        return FormulaTerm(name, parts(own.expr), groups)
    return FormulaTerm(name, parts(own), is_offset=term.kind == "offset")


def _part(component: Any, columns: pd.DataFrame) -> Part:
    call = getattr(component, "call", None)
    expression = expression_of(call, component.env, columns) if call else Column(component.name)
    if component.kind != "categoric":
        return Part(component.name, expression)
    levels = pd.Index(component.levels, dtype=object, tupleize_cols=False)
    return Part(component.name, expression, levels, component.contrast_matrix.matrix)


def _response(spec: Any, columns: pd.DataFrame) -> Response:
    from bambi.families.multivariate import MultivariateFamily

    term = spec.response_term
    [component] = term.term.components
    data = np.asarray(term.data)
    constants = {
        name: given.prior if isinstance(given.prior, int | float) else given.alias or name
        for name, given in spec.marginal_parameters.items()
    }
    call = getattr(component, "call", None)

    def argument(position: int, key: str) -> Part | None:
        assert call is not None
        given = call.args[position] if position < len(call.args) else call.kwargs.get(key)
        found = Value(None) if given is None else expression_of(given, component.env, columns)
        return None if isinstance(found, Value) and found.value is None else Part(str(given), found)

    own: dict[str, Any] = {"is_censored": term.is_censored}
    if term.is_censored and call and call.args and not term.alias:
        own["true_name"] = str(call.args[0])
    if term.is_truncated or term.is_constrained:
        own["limits"] = argument(1, "lb"), argument(2, "ub")
    if term.is_weighted:
        own["weights"] = data[:, 1].astype(float)
    if term.is_censored or "limits" in own or term.is_weighted:
        data = data[:, 0]
    elif call and isinstance(spec.family, MultivariateFamily):
        own["counts"] = Part(component.name, expression_of(call, component.env, columns))
    elif call and data.ndim == 2:
        own["trials"] = argument(1, "trials")
    levels = None if term.levels is None else tuple(term.levels)
    return Response(term.alias or term.name, spec.family, constants, data.copy(), levels, **own)
