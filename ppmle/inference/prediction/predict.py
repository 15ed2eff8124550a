"""Means and intervals at the observed or at new data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable
from scipy.special import ndtr, ndtri_exp, stdtrit

from ppmle.arguments import critical_z, generator
from ppmle.arrays import Indices, Matrix, Seed, Vector
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.graph.analysis.shapes import has_one_value
from ppmle.inference.intervals.wald import wald_limits
from ppmle.inference.prediction.expectations import PopulationAverage
from ppmle.inference.prediction.predictive_state import PredictiveState, new_effect_names
from ppmle.inference.prediction.scenario import Names, Predictand, Scenario
from ppmle.likelihood.differences import FIRST_ORDER, STEP, jacobian, restricted
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.formula.formula import Formula
from ppmle.model.formula.rows import ROW_DIM, as_rows, effects_of, formula_of
from ppmle.model.layout import Layout
from ppmle.model.response.drawing import Sampler
from ppmle.model.response.means import is_categorical, normal_arguments
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse, is_univariate
from ppmle.optimize.box import Box
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.latent.interface import LatentFunction
from ppmle.problem.problem import Problem

_DRAWS = 4000  # The fewest draws for an interval, which leave 100 beyond each 95% limit.
_MOST_CELLS = 2**27  # The most numbers that the draws may hold: a gigabyte.
_MOST_DRAWS = 10_000  # New groups get up to this many draws.
# They get more than the fewest only while that makes no more numbers than this, to stay quick.
_QUICK_CELLS = 2**22
_SHORT_OF_BOUND = 0.999  # A drawn parameter goes at most this share of the way to its bound.
_LEAST_Z, _GREATEST_Z = -37, 8  # The normal scores beyond which a probability rounds to 0 or to 1.


def predict(
    fit: Fit,
    data: Any = None,
    *,
    coords: Mapping[str, Any] | None = None,
    var_names: Names = None,
    new_groups: bool | Names = False,
    ci_prob: float = 0.95,
    pi_prob: float | None = 0.95,
    censored: bool | None = None,
    series: bool = False,
    random_seed: Seed = 0,
) -> xr.Dataset:
    """The mean of each response with its confidence interval, and an interval for a new value.

    Random effects are at their conditional modes, and their uncertainty is in the intervals,
    unless ``new_groups`` averages over them. Discrete latents are always averaged over, as they
    are in a ``pm.Mixture``.

    Args:
        fit: The fit. Its covariance is the one that is used.
        data: New values of ``pm.Data`` by name, as for ``pm.set_data``; the model is not changed.
            A single number stands for every fitted row. For a Bambi model, a DataFrame, in which a
            group that was not fitted is a new one. By default, the fitted data.
        coords: New labels for dims whose length changes.
        var_names: Observed variables and Deterministics. By default, the observed variables.
        new_groups: True predicts for groups that were not in the data: the mean is the
            population's, and the prediction interval includes the variance of the random effects.
            A list names the effects that are new, or a formula's columns of groups, and leaves the
            others at their modes.
        ci_prob: The level of the confidence interval for the mean.
        pi_prob: The level of the prediction interval, or None to leave it out.
        censored: False predicts what a ``pm.Censored`` response would be without its limits.
            By default the limits apply, unless only the censored rows have any.
        series: True says that the new rows are one whole series, from which the model's lags and
            running sums are computed afresh. Otherwise such a model is refused new data.
        random_seed: Seeds the prediction intervals that have to be simulated.

    Returns:
        A variable for each name, whose last dimension ``statistic`` holds ``mean``, ``se``,
        ``ci_lower``, ``ci_upper``, ``pi_lower`` and ``pi_upper``. The mean of a categorical
        response is the probability of each category.
    """
    critical_z(ci_prob)
    if pi_prob is not None:
        critical_z(pi_prob, "pi_prob")
    problem, _ = fit.require_model("Prediction")

    def at(rows: Any, labels: Any, groups: Any) -> xr.Dataset:
        options = {"censored": censored, "new_groups": groups, "series": series}
        scenario = Scenario(fit, "Prediction", rows, labels, **options)
        return _predicted(scenario, var_names, ci_prob, pi_prob, random_seed)

    if data is None or (formula := formula_of(problem.declared)) is None:
        found = at(data, coords, new_groups)
    else:
        rows, asked = as_rows(formula, data)[0], new_effect_names(problem, new_groups)
        kinds = _by_new_groups(formula, rows, problem, asked)
        parts = [at(rows.iloc[own], None, list(groups) or False) for groups, own in kinds.items()]
        found = _in_order(parts, np.concatenate(list(kinds.values()))).assign_coords(coords or {})
    levels = {"ci_prob": ci_prob} | ({} if pi_prob is None else {"pi_prob": pi_prob})
    return found.assign_attrs(levels, cov_kind=fit.cov_kind)


def _in_order(parts: list[xr.Dataset], positions: Indices) -> xr.Dataset:
    if ROW_DIM not in parts[0].dims:
        return parts[0]
    whole = xr.concat(parts, ROW_DIM, data_vars="minimal", coords="minimal", compat="override")
    return whole.isel({ROW_DIM: np.argsort(positions)})


def _by_new_groups(
    formula: Formula, rows: pd.DataFrame, problem: Problem, asked: list[str]
) -> dict[tuple[str, ...], Indices]:
    """The positions of the rows, by the effects that are new in them."""
    names = problem.latents.names
    is_new = np.tile(np.isin(names, asked), (len(rows), 1))
    for term, unseen in formula.unseen_groups(rows):
        is_new |= np.outer(unseen, np.isin(names, list(effects_of(problem.graph, term))))
    if not is_new.any():
        return {(): np.arange(len(rows))}
    kinds, kind = np.unique(is_new, axis=0, return_inverse=True)
    return {tuple(compress(names, own)): np.flatnonzero(kind == k) for k, own in enumerate(kinds)}


def _predicted(
    scenario: Scenario, var_names: Names, ci_prob: float, pi_prob: float | None, random_seed: Seed
) -> xr.Dataset:
    targets, tables = list(map(scenario.target, scenario.names(var_names))), []
    for target in targets:
        mean = scenario.estimate(target)
        found = mean.estimates
        columns = [found.value, found.se, target.limits(mean, ci_prob)]
        if pi_prob is not None:
            limits = prediction_limits(target, mean, pi_prob, random_seed)
            # A heavy tail has quantiles without a mean; a row that the data leave open has neither.
            has_mean = np.isfinite(target.mean.value(scenario.state.point))
            is_undetermined = has_mean & ~np.isfinite(found.value)
            columns.append(np.where(is_undetermined[:, None], np.nan, limits))
        tables.append(np.column_stack(columns))
    table = np.concatenate(tables).T
    statistics = ["mean", "se", "ci_lower", "ci_upper", "pi_lower", "pi_upper"][: len(table)]
    predicted = Layout(tuple(p.field for p in targets)).dataset(table, ["statistic"])
    predicted = predicted.assign_coords(statistic=statistics).transpose(..., "statistic")
    return scenario.as_declared(predicted)


def fitted(fit: Fit, var_names: Names = None) -> xr.Dataset:
    """The mean of each observed variable under the fit, in every row that was declared.

    Args:
        fit: The fit.
        var_names: Observed variables and Deterministics. By default, the observed variables.

    Returns:
        The means. Those of a categorical response are the probabilities of its categories.
    """
    scenario = Scenario(fit, "The fitted means")
    targets = list(map(scenario.target, scenario.names(var_names)))
    state, is_regular = scenario.state, scenario.solution.is_regular
    values = [
        p.mean.value(state.point) if is_regular else state.estimates(p.averaged).value
        for p in targets
    ]
    layout = Layout(tuple(p.field for p in targets))
    return scenario.as_declared(layout.dataset(np.concatenate(values)))


def prediction_limits(target: Predictand, mean: Quantity, prob: float, random_seed: Seed) -> Matrix:
    """Each element's limits, for the noise and the estimates' error; NaN if it is categorical."""
    term, state, z = target.term, target.state, critical_z(prob)
    if term and is_categorical(term):
        return np.full((target.field.size, 2), np.nan)
    if target.to_draw:
        return _simulated(target, z, generator(random_seed))
    normal = term and normal_arguments(term)
    if (normal or not term) and (between := _sd_between_groups(target)) is not None:
        if not normal:
            # A Deterministic has no noise of its own.
            if not state.new_effects:
                return target.limits(mean, prob)
            # The spread of the groups counts as known, but never narrows the mean's own interval.
            both = np.hstack([target.limits(mean, prob), wald_limits(mean, prob, between)])
            return np.column_stack([both.min(axis=1), both.max(axis=1)])
        se = np.hypot(mean.estimates.se, between)
        if (offsets := _normal_offsets(target, normal, se, z)) is not None:
            return mean.estimates.value[:, None] + offsets
    if term and not state.new_effects and is_univariate(term):
        with suppress(NotExact):
            family = UnivariateResponse(term, target.graph.space)
            return np.column_stack([_calibrated(family, state, side) for side in (-z, z)])
    return _simulated(target, z, generator(random_seed))


def _sd_between_groups(target: Predictand) -> Vector | float | None:
    """How much the mean varies among any new groups; None if not as a normal does."""
    if not isinstance(target.mean, PopulationAverage):
        return 0.0
    return target.mean.sd if target.mean.is_linear else None


def _normal_offsets(
    target: Predictand, normal: Sequence[Variable], se: Vector, z: float
) -> Matrix | None:
    """Closed forms for a normal response: Student's interval wherever least squares has it."""
    state = target.state
    centre, sd = (GraphFunction(part, target.graph.space) for part in normal)
    if state.is_new[sd.columns].any():
        return None
    noise = np.broadcast_to(sd.array(state.embedded(state.point)), target.field.shape)
    spread = np.hypot(noise.ravel(), se)
    if state.is_conditional or state.new_effects:
        return np.outer(spread, [-z, z])
    own = sd.columns[state.cov_factor[sd.columns].any(axis=1)]
    n, df = state.residual_df or (0, 0)
    if df < 1 or not has_one_value(normal[1]) or own.size != 1 or own[0] in centre.columns:
        return None
    return np.outer(spread * np.sqrt(n / df), stdtrit(df, ndtr([-z, z])))


def _calibrated(family: UnivariateResponse, state: PredictiveState, z: float) -> Vector:
    """The normal score of a new value has variance 1 + v, where v is that of its estimate."""
    distributions = family.at(state.point)
    plug_in = distributions.quantile(np.full(family.term.n_rows, ndtr(z)))
    # A lower limit is missed by what lies below it.
    score = _NormalScore(family, np.nan_to_num(plug_in) - (distributions.is_discrete and z < 0))
    variance = state.variance(LatentFunction(score, family.term.logp, family.space))
    return distributions.quantile(ndtr(np.clip(z * np.sqrt(1 + variance), _LEAST_Z, _GREATEST_Z)))


@dataclass(frozen=True, eq=False)
class _NormalScore(VectorFunction):
    """Φ⁻¹(F(y)) in each row, as a function of the parameters."""

    family: UnivariateResponse
    y: Vector

    def value(self, x: Vector) -> Vector:
        below, above = self.family.at(x).log_tails(self.y)
        return np.where(below < above, ndtri_exp(below), -ndtri_exp(above))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        """The directions are about one standard error long."""
        inside = restricted(self.value, Box(*self.family.space.box).contains, self.y.size)
        slopes = jacobian(inside, x, directions, STEP, FIRST_ORDER, self.value(x))
        return np.where(np.isfinite(slopes), slopes, 0.0)


def _simulated(target: Predictand, z: float, rng: np.random.Generator) -> Matrix:
    """The quantiles of a response or a Deterministic, at points drawn around the estimates."""
    if _DRAWS * target.field.size > _MOST_CELLS:
        raise ModelError(
            f"Prediction intervals of {target.field.name} have to be simulated, which is "
            f"limited to {_MOST_CELLS // _DRAWS:,} values at a time. Pass fewer rows, or "
            "pi_prob=None."
        )
    draw = _new_group_draws if target.state.new_effects else _parameter_draws
    points = draw(target, rng)
    if terms := target.to_draw or ([target.term] if target.term else []):
        sampler = Sampler(target.graph, terms=terms)
        drawn = [sampler.draw(point, rng)[terms[-1].observed].ravel() for point in points]
    else:
        drawn = [target.given_effects.value(point) for point in points]
    return np.quantile(drawn, ndtr([-z, z]), axis=0, method="inverted_cdf").T


def _parameter_draws(target: Predictand, rng: np.random.Generator) -> Matrix:
    """Points from the normal approximation, on the log or logit scale of what is bounded."""
    state, x, box = target.state, target.state.point, Box(*target.graph.space.box)
    with np.errstate(all="ignore"):
        factor = np.nan_to_num(state.cov_factor / box.slopes(x)[0][:, None], posinf=0, neginf=0)
    moves = rng.standard_normal((_DRAWS, factor.shape[1])) @ factor.T
    return box.constrain(box.unconstrain(x) + moves)


def _new_group_draws(target: Predictand, rng: np.random.Generator) -> Iterator[Vector]:
    """Points with new effects. On a log scale, a small and uncertain variance would be enormous."""
    state = target.state
    factor, centre = np.nan_to_num(state.cov_factor), state.embedded(state.point)
    ends = [centre + _SHORT_OF_BOUND * (end - centre) for end in target.graph.space.box]
    affordable = _QUICK_CELLS // max(target.field.size, centre.size)
    for _ in range(np.clip(affordable, _DRAWS, _MOST_DRAWS)):
        x = state.point + factor @ rng.standard_normal(factor.shape[1])
        yield np.clip(state.embedded(x, rng.standard_normal(state.is_new.sum())), *ends)
