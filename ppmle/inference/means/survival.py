"""Survival probabilities and quantiles of a continuous response, with their intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from ppmle.arguments import critical_t, critical_z
from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.calibration.elements import Calibrated
from ppmle.fitting.result import Fit
from ppmle.inference.means.predictors import row_values
from ppmle.inference.notes import noted
from ppmle.inference.prediction.expectations import PopulationAverage
from ppmle.inference.prediction.predictive_state import population_groups
from ppmle.inference.prediction.scenario import Names, Scenario
from ppmle.likelihood import differences
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.discrete.tables import with_checks_by_row
from ppmle.model.response.declared import data_terms, observed_rows
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse, is_univariate
from ppmle.model.terms import evaluable
from ppmle.optimize.box import Box
from ppmle.problem.latent.interface import LatentFunction
from ppmle.problem.rows.weights import row_weights, term_weights
from ppmle.text.numbers import percent

_MOST_GROUPS = 1000  # With more levels than this, ``by`` is taken for a mistake.
_DENSITY_STEP = 1e-4  # The density at a quantile is taken over this share of its nearer tail.
_ROUNDING = 1e-12  # A probability that sums or integrals leave this close to 1 is 1.
_REACHED = 1e-6  # A probability that stays this close as estimates run off has reached its limit.


def survival(
    fit: Fit,
    times: float | Iterable[float],
    data: Any = None,
    *,
    by: Any = None,
    of: str | None = None,
    new_groups: bool | Names = None,
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """The probability that a continuous response exceeds each time, without any censoring.

    Without ``data`` it is averaged over the fitted rows, as a Kaplan-Meier estimate is.

    Args:
        fit: The fit.
        times: Values of the response.
        data: New rows, as for ``predict``, each of which gets a curve.
        by: A predictor's name, or a label for each fitted row: each level gets its rows' curve.
        of: The observed variable, if there is more than one.
        new_groups: By default a curve is the population's, averaged over the random effects of
            groups. False gives that in the fitted groups. True or a list is as for ``predict``.
        ci_prob: The level of the interval at each time.

    Returns:
        ``survival``, ``se``, ``lower`` and ``upper``, in a row for each curve and time.
    """
    curves = SurvivalCurves(fit, data, by, of, new_groups)
    return curves.survival(_numbers(times, "times"), ci_prob)


def quantiles(
    fit: Fit,
    probs: float | Iterable[float] = 0.5,
    data: Any = None,
    *,
    by: Any = None,
    of: str | None = None,
    new_groups: bool | Names = None,
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """Quantiles of a continuous response, such as the median survival time.

    They are those of the curves that ``survival`` gives.

    Args:
        fit: The fit.
        probs: The probability of lying below each quantile.
        data: New rows, as for ``predict``, each of which gets its quantiles.
        by: A predictor's name, or a label for each fitted row: each level gets those of its rows.
        of: The observed variable, if there is more than one.
        new_groups: As for ``survival``.
        ci_prob: The level of each quantile's interval.

    Returns:
        ``quantile``, ``se``, ``lower`` and ``upper``, in a row for each curve and probability.
    """
    levels = _numbers(probs, "probs")
    if not ((levels > 0) & (levels < 1)).all():
        raise ModelError(f"probs must lie between 0 and 1, not {probs!r}.")
    return SurvivalCurves(fit, data, by, of, new_groups).quantiles(levels, ci_prob)


def _numbers(given: Any, argument: str) -> Vector:
    try:
        values = np.array(given, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise ModelError(f"{argument} takes a finite number or a list of them, not {given!r}.")
    return values


class SurvivalCurves:
    """Each row counts ``counts`` times in the curve ``curve_of``. Several have ``labels``."""

    def __init__(self, fit: Fit, data: Any, by: Any, of: str | None, new_groups: Any) -> None:
        if data is not None and by is not None:
            raise ModelError("by groups the fitted rows, and data gives new ones: pass only one.")
        groups, self._fit = population_groups(fit, "A survival curve", new_groups), fit
        scenario = Scenario(fit, "A survival curve", data, censored=False, new_groups=groups)
        self.name, self._scenario = scenario.only(of, deterministics=False), scenario
        self._graph, self._term = graph, term = scenario.response(self.name)
        self._state = state = scenario.state
        self._family = UnivariateResponse(term, graph.space) if is_univariate(term) else None
        if self._family is None or self._family.at(state.some_point).is_discrete:
            raise ModelError(
                f"{self.name} is not one continuous number in each row, so it has no survival "
                "curve. See ppmle.predict and ppmle.simulate."
            )
        self.labels: pd.Index | None = None
        self.curve_of: Indices = np.zeros(term.n_rows, dtype=np.intp)
        self.counts = counts = self._counts() if data is None else np.ones(term.n_rows)
        if data is not None:
            field = scenario.field(graph, term)
            own = field.coords[0] if len(field.dims) == 1 else pd.Index(field.labels)
            self.labels, self.curve_of = own.rename("row"), np.arange(term.n_rows)
        elif by is not None:
            self._group(row_values(scenario, self.name, by, "by"), counts > 0)
        rows = np.flatnonzero(counts)
        totals = np.bincount(self.curve_of[rows], counts[rows])
        entries = counts[rows] / totals[self.curve_of[rows]], (self.curve_of[rows], rows)
        self._weights = sparse.csr_array(entries, shape=(totals.size, term.n_rows))

    @property
    def true_name(self) -> str:
        """That of the values without their censoring: ``time`` for ``censored(time, status)``."""
        formula = self._scenario.formula
        return (formula.response.true_name if formula else None) or self.name

    def _counts(self) -> Vector:
        """How much each declared row counted in the fit."""
        problem = self._scenario.problem
        if self._scenario.formula:
            return row_weights(problem)
        term = self._scenario.terms[self.name]
        rows, names = (
            observed_rows(problem.graph, term),
            [t.name for t in data_terms(problem.graph)],
        )
        counts = rows.astype(float)
        counts[rows] = term_weights(problem.graph, problem.options)[names.index(term.name)]
        return counts.ravel()

    def _group(self, values: pd.Series, is_used: Any) -> None:
        values = values.repeat(self._term.n_rows // len(values))
        if values[is_used].isna().any():
            raise ModelError(f"by: {values.name} is missing in some rows.")
        codes, levels = pd.factorize(values.where(is_used), sort=True)
        if len(levels) > _MOST_GROUPS:
            raise ModelError(
                f"by: {values.name} has {len(levels):,} levels. Pass new rows as data."
            )
        self.curve_of = np.maximum(codes, 0)
        self.labels = pd.Index(np.asarray(levels), name=values.name)

    def survival(self, times: Vector, ci_prob: float) -> pd.DataFrame:
        """The limits are formed on the scale of log(-log S), as those of Kaplan-Meier often are."""
        critical_z(ci_prob)
        found = []
        for time in times:
            own, df = self._state.calibrated(self._above(np.full(self._weights.shape[0], time)))
            value = np.where(own.value > 1 - _ROUNDING, 1.0, own.value)
            # Outside the support nothing is in doubt, though a slope may not exist.
            is_certain = np.isin(value, (0, 1)) & self._state.solution.is_regular
            se = np.where(is_certain, 0.0, own.se)
            with np.errstate(all="ignore"):
                reach = critical_t(ci_prob, df) * se / (value * -np.log(value))
                limits = np.where(se == 0, value, value ** np.exp([reach, -reach]))
            found.append([value, se, *limits])
        return self._table(found, "survival", pd.Index(times, name="time"), ci_prob)

    def quantiles(self, probs: Vector, ci_prob: float) -> pd.DataFrame:
        critical_z(ci_prob)
        found, count = [], self._weights.shape[0]
        box = Box(*(np.full(count, end) for end in self.support))
        for prob in probs:
            step = _DENSITY_STEP * min(prob, 1 - prob)
            below, value, above = (self._quantile(prob + k * step) for k in (-1, 0, 1))
            part = self._above(np.nan_to_num(value))
            own, df = self._state.calibrated(part)
            # The delta method for an implicit function: the survival's error over the density.
            se = own.se * (above - below) / (2 * step)
            gap = own.value - self._value(part)
            value = np.where(np.abs(gap) < _REACHED, value, np.where(gap > 0, *self.support[::-1]))
            value = np.where(np.isnan(gap), np.nan, value)
            found.append([value, se, *Calibrated.plain(value, se, df).limits(box, ci_prob).T])
        return self._table(found, "quantile", pd.Index(probs, name="prob"), ci_prob)

    def _table(self, found: list, name: str, along: pd.Index, ci_prob: float) -> pd.DataFrame:
        index = along if self.labels is None else pd.MultiIndex.from_product([self.labels, along])
        values = np.transpose(found, (2, 0, 1)).reshape(-1, 4)
        table = pd.DataFrame(values, index, [name, "se", "lower", "upper"])
        return noted(table, self._fit, f"{percent(ci_prob)} intervals, each for its own row.")

    def _quantile(self, prob: float) -> Vector:
        from scipy.optimize.elementwise import bracket_root, find_root

        # Each curve's quantile lies among those of its rows, unless it averages over effects too.
        rows = self._distributions.quantile(np.full(self._term.n_rows, prob))
        start = self._weights @ np.nan_to_num(rows)
        first = self._above(start)

        def excess(y: Vector, curves: Indices) -> Vector:
            """SciPy may ask for several values of a curve at once."""
            flat, which, found = y.ravel(), curves.ravel().astype(np.intp), np.empty(y.size)
            turn = pd.Series(which).groupby(which).cumcount().to_numpy()
            for own in (turn == k for k in range(turn.max(initial=-1) + 1)):
                at = start.copy()
                at[which[own]] = flat[own]
                found[own] = self._value(self._above(at, like=first))[which[own]]
            return found.reshape(y.shape) - (1 - prob)

        curves, width = np.arange(start.size), np.where(start == 0, 1, np.abs(start)) / 64
        ends = bracket_root(excess, start - width, start + width, factor=4, args=(curves,))
        found = find_root(excess, ends.bracket, args=(curves,))
        return np.where(found.success, found.x, np.nan).clip(*self.support)

    def _value(self, part: LatentFunction) -> Vector:
        return part.weighted(part.function.value(self._state.calibrated_point))

    def _above(self, y: Vector, like: LatentFunction | None = None) -> LatentFunction:
        """P(Y > y) for each curve at its own y. ``like`` lends its rule for averaging."""
        values, function = y[self.curve_of], self._formula
        if function is None:
            assert self._family is not None
            own: VectorFunction = _DifferencedTail(self._family, values, self._state.loglik)
        else:
            shaped = values.reshape(self._term.shape)
            own = function.with_data({**self._graph.data, self._term.observed: shaped})
        if like and isinstance(like.function, PopulationAverage):
            return replace(like, function=like.function.of_similar(own))
        averaged = self._scenario.averaged(own, self._graph.space, self._term.logp)
        return replace(averaged, weights=self._weights)

    @cached_property
    def _formula(self) -> GraphFunction | None:
        """The upper tail as a graph, if PyMC has one."""
        term, graph, population = self._term, self._graph, self._state.population
        assert self._family is not None
        if self._family.log_tails is None and population:
            raise _no_distribution_function(self.name)
        # That of Student's t fails as it turns into a normal, which only its values can allow for.
        if self._family.log_tails is None or (self._family.has_student_t and not population):
            return None
        [log] = evaluable(term.name, [pm.logccdf(self._family.distribution, term.observed, False)])
        if population:
            log = with_checks_by_row(log, population.symbols, graph.space.values(self._state.point))
        tail = self._scenario.over_discrete(term.name, pt.exp(log) + pt.zeros(term.shape), graph)
        return GraphFunction(tail, graph.space)

    @cached_property
    def _distributions(self) -> Any:
        assert self._family is not None
        return self._family.at(self._state.embedded(self._state.calibrated_point))

    @cached_property
    def support(self) -> tuple[float, float]:
        lower, upper = self._scenario.support(self._graph, self._term)
        # A density that the user wrote does not say that it is one of positive values.
        just_below = np.full(self._term.n_rows, -np.finfo(float).tiny)
        is_positive = (self._distributions.logp(just_below[None]) == -np.inf).all()
        is_positive &= not np.exp(self._distributions.log_tails(just_below)[0]).any()
        return max(lower, 0.0) if is_positive else lower, upper


@dataclass(frozen=True, eq=False)
class _DifferencedTail(VectorFunction):
    """P(Y > y) in each row, from its values alone, which may be integrals of the density."""

    family: UnivariateResponse
    y: Vector
    loglik: Any

    def value(self, x: Vector) -> Vector:
        try:
            below, above = self.family.at(x).log_tails(self.y)
        except NotExact:
            raise _no_distribution_function(self.family.term.name) from None
        return np.exp(above - np.logaddexp(below, above))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        value = differences.restricted(self.value, lambda y: self.loglik(y) > -np.inf, self.y.size)
        steps = differences.likelihood_steps(self.loglik, x, directions) / 10
        return differences.jacobian(value, x, directions, steps, differences.SECOND_ORDER)


def _no_distribution_function(name: str) -> ModelError:
    return ModelError(
        f"{name} has no distribution function, and its density could not be integrated to one. "
        "Give its CustomDist a logcdf=."
    )
