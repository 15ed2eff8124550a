"""Average marginal effects and contrasts, with delta-method errors."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse
from scipy.special import stdtr

from ppmle.arguments import critical_t, critical_z
from ppmle.arrays import Sparse, Vector, positions
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.rewrites.floats import float_symbols, with_floats
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.inference.notes import noted
from ppmle.inference.prediction.estimands import Contrast, Data, Estimands, Slope
from ppmle.inference.prediction.expectations import IntegratedMean
from ppmle.inference.prediction.formula_estimands import FormulaEstimands
from ppmle.inference.prediction.predictive_state import PredictiveState, population_groups
from ppmle.inference.prediction.scenario import Names, Scenario
from ppmle.likelihood import differences
from ppmle.likelihood.function import DerivativeFunction, GraphFunction, NoDerivative, reverse
from ppmle.model.formula.rows import ROW_DIM, as_rows, formula_of
from ppmle.model.layout import Field
from ppmle.model.new_data.predictors import arguments_of, is_stepwise
from ppmle.model.new_data.substitution import containers
from ppmle.model.response.declared import declared_name, observed_rows
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.latent.interface import LatentFunction
from ppmle.problem.rows.weights import row_weights, term_weights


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
    others change with them. The predictors of a Bambi model are its DataFrame's columns.

    Args:
        fit: The fit. Its covariance and its weights are used.
        var_names: Names of ``pm.Data``, or columns of one such as ``"X[age]"``. By default, all
            that have a value for each row and name no random groups, unless there are
            ``contrasts``.
        contrasts: ``{name: (a, b)}`` for the change when every row goes from a to b.
        of: The observed variable or Deterministic that responds, if there is more than one.
        data: New rows to average over, as for ``predict``.
        new_groups: By default the effect is the population's, averaged over the random effects of
            groups. False gives that in the fitted groups. True or a list is as for ``predict``.
        ci_prob: The level of the Wald intervals.
        censored: Whether a ``pm.Censored`` response keeps its limits, as for ``predict``.
        series: True changes a whole series at once, with the model's lags and running sums of it.

    Returns:
        The ``effect``, its ``se``, its interval, ``z``, ``p`` and ``kind``, in a row for each
        effect and each category of a categorical response. A predictor that enters only through
        thresholds, as in ``age > 65``, has no slope: it gets NaN, of kind ``step``. Where
        Student's t is used, a last column ``df`` has its degrees of freedom, and ``z`` is t.
    """
    critical_z(ci_prob)
    new_groups = population_groups(fit, purpose := "Marginal effects", new_groups)
    problem, _ = fit.require_model(purpose)
    if formula := formula_of(problem.declared):
        data, is_fitted = as_rows(formula, data)
    scenario = Scenario(fit, purpose, data, censored=censored, new_groups=new_groups, series=series)
    name = scenario.only(of)
    field = as_fitted = scenario.target(name).field
    estimands: Iterable[Contrast | Slope]
    if scenario.rows:
        if field.dims[:1] != (ROW_DIM,):
            raise ModelError(f"of: {name} has no value for each row.")
        counts = row_weights(problem) if is_fitted else np.ones(len(data))
        axis, shares = 0, counts / counts.sum()
        estimands = FormulaEstimands(scenario.rows).asked(var_names, contrasts)
    else:
        if data is not None:
            as_fitted = scenario.with_data(scenario.fitted.data).target(name).field
        axis = _row_axis(scenario, as_fitted)
        shares = _shares(scenario, field, axis)
        n_rows = as_fitted.shape[axis] if field.shape else _n_rows(scenario)
        estimands = Estimands(scenario, name, n_rows).asked(var_names, contrasts)
    weights, cells = _averaging_matrix(field, axis, shares)
    surfaces, tables = dict[tuple, ResponseSurface](), []
    for estimand in estimands:
        moving = estimand.after if isinstance(estimand, Contrast) else estimand.rates
        if (key := tuple((v, values.dtype) for v, values in moving.items())) not in surfaces:
            surfaces[key] = ResponseSurface(scenario, name, dict(key))
        surface, kind = surfaces[key], estimand.kind
        if isinstance(estimand, Contrast):
            parts = surface.difference(estimand, weights)
        elif kind == "step" or surface.is_stepwise:
            parts, kind = [], "step"
        else:
            parts = surface.slope(estimand, weights)
        labels = [estimand.label + cell for cell in cells]
        tables.append(_rows(scenario.state, parts, labels, kind, ci_prob))
    table = pd.concat(tables)
    return noted(table if np.isfinite(table["df"]).any() else table.drop(columns="df"), fit)


def _rows(
    state: PredictiveState,
    parts: list[LatentFunction],
    labels: list[str],
    kind: str,
    ci_prob: float,
) -> pd.DataFrame:
    """As in a summary, the estimate and its error are the fit's, and the rest is calibrated."""
    found = own = state.estimates(*parts) if parts else Estimates.unknown(len(labels))
    df = np.full(len(labels), np.inf)
    if parts:
        own, df = state.calibrated(*parts, fitted=found)
    reach, level = critical_t(ci_prob, df) * own.se, f"wald{100 * ci_prob:g}"
    t = own.value / np.where(own.se > 0, own.se, np.nan)
    limits = {f"{level}_lb": own.value - reach, f"{level}_ub": own.value + reach}
    tests = {"z": t, "p": 2 * stdtr(df, -np.abs(t)), "kind": kind, "df": df}
    return pd.DataFrame({"effect": found.value, "se": found.se, **limits, **tests}, labels)


def _row_axis(scenario: Scenario, field: Field) -> int:
    """The first declared axis that is the first of some ``pm.Data``, or else is as long as it."""
    graph = scenario.fitted
    declared = list(graph.model.named_vars_to_dims.get(field.name, ()))
    data = [graph.field(name, np.shape(graph.data[v])) for name, v in containers(graph).items()]
    dims, lengths = {own.dims[:1] for own in data}, {own.shape[:1] for own in data}

    def rank(axis: int) -> tuple[bool, bool, int]:
        dim = field.dims[axis]
        has_rows = dim != f"{field.name}_category" and (field.shape[axis],) in lengths
        return not has_rows, (dim,) not in dims, declared.index(dim) if dim in declared else axis

    return min(range(len(field.shape)), key=rank, default=0)


def _n_rows(scenario: Scenario) -> int:
    """The first response's rows, over which a scalar Deterministic may be an average."""
    term = next(iter(scenario.terms.values()))
    return (*observed_rows(scenario.fitted, term).shape, 1)[0]


def _averaging_matrix(field: Field, axis: int, shares: Vector) -> tuple[Sparse, list[str]]:
    """The matrix that averages the elements over the rows, and what to call each average."""
    others = field.without_axis(axis)
    cells = [f" on {label}" for label in others.labels] if others.dims else [""]
    elements = np.moveaxis(np.atleast_1d(positions(field.shape)), axis, 0)
    elements = elements.reshape(shares.size, -1)[shares > 0]
    where = (np.tile(np.arange(len(cells)), len(elements)), elements.ravel())
    entries = shares[shares > 0].repeat(len(cells))
    return sparse.csr_array((entries, where), shape=(len(cells), field.size)), cells


def _shares(scenario: Scenario, field: Field, axis: int) -> Vector:
    """Each row's share of the average. At the fitted data, rows count as they did in the fit."""
    graph, count = scenario.fitted, field.shape[axis] if field.shape else 1
    everything = list(scenario.terms.values())
    terms = [scenario.terms[field.name]] if field.name in scenario.terms else everything
    rows = observed_rows(graph, terms[0])
    if len(terms) > 1 or count not in rows.shape or _has_other_rows(scenario, count):
        return np.full(count, 1 / count)
    counts = 1.0 * rows
    if (options := scenario.problem.options).weights is not None:
        counts[rows] = term_weights(graph, options)[everything.index(terms[0])]
    dims = graph.field(declared_name(graph, terms[0]), rows.shape).dims
    is_named = count > 1 and (field.dims[axis], count) in zip(dims, rows.shape, strict=True)
    own = dims.index(field.dims[axis]) if is_named else rows.shape.index(count)
    counts = np.moveaxis(counts, own, 0)
    return counts.reshape(count, -1).sum(axis=1) / counts.sum()


def _has_other_rows(scenario: Scenario, count: int) -> bool:
    """Whether the new data are other rows, rather than the fitted ones with some values set."""
    changed = (a for v, a in scenario.graph.data.items() if a is not scenario.fitted.data[v])
    return any(np.shape(a)[:1] == (count,) and (a != a[0]).any() for a in changed)


class ResponseSurface:
    """One variable as a function of some of the data, whose graphs serve all their columns."""

    def __init__(self, scenario: Scenario, name: str, dtypes: Mapping[Variable, np.dtype]) -> None:
        data = {v: np.array(scenario.graph.data[v], dtype) for v, dtype in dtypes.items()}
        self._scenario = scenario.with_data(data)
        self._target, self._moving = self._scenario.target(name), list(data)

    def difference(self, contrast: Contrast, weights: Sparse) -> list[LatentFunction]:
        ends = [self._at(contrast.after, weights), self._at(contrast.before, -weights)]
        for end in ends:
            try:
                evaluate([end.rows], end.space.values(self._target.graph.some_point))
            except IndexError as error:
                raise ModelError(
                    f"contrasts: {contrast.label} has a code that the fit has no estimate for: "
                    f"{error}."
                ) from None
        return ends

    @cached_property
    def is_stepwise(self) -> bool:
        term, formula = self._target.term, self._target.formula
        outputs = arguments_of(term) if term and formula is None else [formula]
        return is_stepwise(outputs, self._moving)

    def slope(self, slope: Slope, weights: Sparse) -> list[LatentFunction]:
        if self._derivative is None:
            return self._by_differences(slope, weights)
        function, rows, values, rates = self._derivative
        data = dict(self._target.graph.data)
        for variable, value, rate in zip(self._moving, values, rates, strict=True):
            data[value], data[rate] = data[variable], slope.rates[variable]
        return [self._averaged(function, rows, data, weights)]

    @cached_property
    def _derivative(self) -> tuple[GraphFunction, Variable, list, list] | None:
        """The graph of the slopes, and its inputs for the data and for their rates of change."""
        if (formula := self._target.formula) is None:
            return None
        symbols = float_symbols(self._moving)
        values, rates = list(symbols.values()), [symbol.type() for symbol in symbols.values()]
        [mean] = stabilise([with_floats(formula, symbols).astype("float64")])
        if depends_on([mean], self._moving):
            # Some Op would not take floats.
            return None
        cotangent = mean.type()
        try:
            [slopes] = reverse(reverse([mean], values, [cotangent]), [cotangent], rates)
        except NoDerivative:
            return None
        [slopes] = rebuild([slopes], replace={cotangent: pt.zeros_like(mean)})
        # A mean that does not exist has no slope.
        slopes = pt.switch(pt.isnan(mean), np.nan, slopes)
        return DerivativeFunction(slopes, self._target.graph.space), slopes, values, rates

    def _by_differences(self, slope: Slope, weights: Sparse) -> list[LatentFunction]:
        data, x = self._target.graph.data, self._scenario.state.point
        wanted = np.asarray(abs(weights).sum(axis=0)) > 0

        @cache
        def moved(distance: float) -> LatentFunction:
            return self._at({v: data[v] + distance * r for v, r in slope.rates.items()}, weights)

        def mean(distance: float) -> Vector:
            function = moved(distance).function
            try:
                return function.value(x)
            except (ModelError, *IMPOSSIBLE):
                return np.full(wanted.size, np.nan)

        steps = differences.settled_steps(mean, slope.unit, wanted)
        if np.isnan(steps[wanted]).any():
            raise ModelError(
                f"The mean of {self._target.field.name} has no slope in {slope.label} in some "
                "rows. Give two values to compare in contrasts=."
            )
        found = []
        for step in np.unique(steps[wanted]):
            own = sparse.csr_array(weights * (steps == step))
            own.eliminate_zeros()
            nodes = differences.nodes(differences.CENTRAL, step)
            found += [replace(moved(at), weights=own * weight) for at, weight in nodes]
        return found

    def _at(self, changes: Data, weights: Sparse) -> LatentFunction:
        function, rows = self._target.given_effects, self._target.averaged.rows
        return self._averaged(function, rows, changes, weights)

    def _averaged(
        self, function: GraphFunction | IntegratedMean, rows: Variable, new: Data, weights: Sparse
    ) -> LatentFunction:
        """The function at these data, averaged over any new groups and then over the rows."""
        graph = self._target.graph.with_data(data := {**self._target.graph.data, **new})
        over_groups = self._scenario.averaged(function.with_data(data), graph.space, rows)
        return replace(over_groups, weights=weights)
