"""Average marginal effects and contrasts, with delta-method errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtr

from ppmle.arrays import Sparse, Vector
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.wald import critical_z
from ppmle.inference.prediction.changes import Changes, Contrast
from ppmle.inference.prediction.population import group_effects
from ppmle.inference.prediction.scenario import Names, Scenario
from ppmle.inference.prediction.slopes import Response
from ppmle.model.layout import Field
from ppmle.model.new_data.substitution import containers
from ppmle.model.response.declared import declared_name, observed_rows
from ppmle.problem.weights import term_weights


def marginal_effects(
    fit: Fit,
    var_names: Names = None,
    *,
    contrasts: Mapping[str, tuple[float, float]] | None = None,
    of: str | None = None,
    data: Any = None,
    new_groups: bool | Names = None,
    ci_prob: float = 0.95,
    censored: bool | None = None,
    series: bool = False,
) -> pd.DataFrame:
    """How the mean response changes with each predictor, averaged over the rows.

    A predictor of zeros and ones gets the contrast of 1 with 0, the levels of a factor get their
    contrasts with its first, and any other predictor gets the slope. Columns that are products of
    others change with them.

    Args:
        fit: The fit. Its covariance and its weights are used.
        var_names: Names of ``pm.Data``, or columns of one such as ``"X[age]"``. By default, all
            that have a value for each row and name no random groups, unless there are
            ``contrasts``.
        contrasts: ``{name: (a, b)}`` for the change when every row goes from a to b.
        of: The observed variable or Deterministic that responds, if there is more than one.
        data: New values of ``pm.Data`` to average over, as for ``predict``.
        new_groups: By default the effect is the population's, averaged over the random effects of
            groups. False gives that in the fitted groups. True or a list is as for ``predict``.
        ci_prob: The level of the Wald intervals.
        censored: Whether a ``pm.Censored`` response keeps its limits, as for ``predict``.
        series: True changes a whole series at once, with the model's lags and running sums of it.

    Returns:
        The ``effect``, its ``se``, its interval, ``z``, ``p`` and ``kind``, in a row for each
        effect and each category of a categorical response. A predictor that enters only through
        thresholds, as in ``age > 65``, has no slope: it gets NaN, of kind ``step``.
    """
    z, purpose = critical_z(ci_prob), "Marginal effects"
    if new_groups is None:
        new_groups = group_effects(fit.engine(purpose)[0]) or False
    base = Scenario(fit, purpose, data, censored=censored, new_groups=new_groups, series=series)
    name, *others = base.names(of)
    if others:
        raise ModelError("The model has several observed variables: choose one with of=.")
    field = base.target(name).field
    as_fitted = field if data is None else base.with_data(base.fitted.data).target(name).field
    axis = _row_axis(base, as_fitted)
    weights, cells = _averaging(field, axis, _shares(base, field, axis))
    n_rows = as_fitted.shape[axis] if field.shape else _n_rows(base)
    responses, tables = dict[tuple, Response](), []
    for change in Changes(base, name, n_rows).asked(var_names, contrasts):
        moving = change.after if isinstance(change, Contrast) else change.rates
        if (key := tuple((v, values.dtype) for v, values in moving.items())) not in responses:
            responses[key] = Response(base, name, dict(key))
        response, index = responses[key], [change.label + cell for cell in cells]
        if isinstance(change, Contrast):
            found = base.vantage.estimates(*response.difference(change, weights))
        elif not response.is_stepwise:
            found = base.vantage.estimates(*response.slope(change, weights))
        else:
            tables.append(pd.DataFrame({"effect": np.nan, "se": np.nan, "kind": "step"}, index))
            continue
        tables.append(
            pd.DataFrame({"effect": found.value, "se": found.se, "kind": change.kind}, index)
        )
    return _with_tests(pd.concat(tables), z, f"wald{100 * ci_prob:g}")


def _with_tests(table: pd.DataFrame, z: float, level: str) -> pd.DataFrame:
    ratio = table["effect"] / table["se"].where(table["se"] > 0)
    limits = {
        f"{level}_{end}": table["effect"] + s * z * table["se"]
        for end, s in (("lb", -1), ("ub", 1))
    }
    return table[["effect", "se"]].assign(
        **limits, z=ratio, p=2 * ndtr(-ratio.abs()), kind=table["kind"]
    )


def _row_axis(base: Scenario, field: Field) -> int:
    """The first declared axis that is the first of some ``pm.Data``, or else is as long as it."""
    graph = base.fitted
    declared = list(graph.model.named_vars_to_dims.get(field.name, ()))
    data = [graph.field(name, np.shape(graph.data[v])) for name, v in containers(graph).items()]
    dims, lengths = {own.dims[:1] for own in data}, {own.shape[:1] for own in data}

    def rank(axis: int) -> tuple[bool, bool, int]:
        dim = field.dims[axis]
        has_rows = dim != f"{field.name}_category" and (field.shape[axis],) in lengths
        return not has_rows, (dim,) not in dims, declared.index(dim) if dim in declared else axis

    return min(range(len(field.shape)), key=rank, default=0)


def _n_rows(base: Scenario) -> int:
    """Those of the first response, which a Deterministic that is one number may average over."""
    term = next(iter(base.terms.values()))
    return (*observed_rows(base.fitted, term).shape, 1)[0]


def _averaging(field: Field, axis: int, shares: Vector) -> tuple[Sparse, list[str]]:
    """The matrix that averages the elements over the rows, and what to call each average."""
    dims, coords = ((*part[:axis], *part[axis + 1 :]) for part in (field.dims, field.coords))
    cells = Field(f" on {field.name}", dims, coords).labels if dims else [""]
    elements = np.moveaxis(np.atleast_1d(np.arange(field.size).reshape(field.shape)), axis, 0)
    elements = elements.reshape(shares.size, -1)[shares > 0]
    where = (np.tile(np.arange(len(cells)), len(elements)), elements.ravel())
    entries = shares[shares > 0].repeat(len(cells))
    return sparse.csr_array((entries, where), shape=(len(cells), field.size)), cells


def _shares(base: Scenario, field: Field, axis: int) -> Vector:
    """Each row's share of the average. At the fitted data, rows count as they did in the fit."""
    graph, count = base.fitted, field.shape[axis] if field.shape else 1
    everything = list(base.terms.values())
    terms = [base.terms[field.name]] if field.name in base.terms else everything
    rows = observed_rows(graph, terms[0])
    if len(terms) > 1 or count not in rows.shape or _is_resampled(base, count):
        return np.full(count, 1 / count)
    counts = 1.0 * rows
    if (options := base.problem.options).weights is not None:
        counts[rows] = term_weights(graph, options)[everything.index(terms[0])]
    dims = graph.field(declared_name(graph, terms[0]), rows.shape).dims
    is_named = count > 1 and (field.dims[axis], count) in zip(dims, rows.shape, strict=True)
    own = dims.index(field.dims[axis]) if is_named else rows.shape.index(count)
    counts = np.moveaxis(counts, own, 0)
    return counts.reshape(count, -1).sum(axis=1) / counts.sum()


def _is_resampled(base: Scenario, count: int) -> bool:
    """Whether the new data are other rows, rather than the fitted ones with some values set."""
    changed = (a for v, a in base.graph.data.items() if a is not base.fitted.data[v])
    return any(np.shape(a)[:1] == (count,) and (a != a[0]).any() for a in changed)
