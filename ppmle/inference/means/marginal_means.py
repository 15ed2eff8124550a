"""Estimated marginal means (Searle, Speed and Milliken 1980), and their pairwise differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from ppmle.arguments import critical_z
from ppmle.arrays import Sparse, Vector
from ppmle.errors import ModelError
from ppmle.fitting.calibration.elements import Calibrated
from ppmle.fitting.result import Fit
from ppmle.graph.evaluation.program import evaluate
from ppmle.inference.means.max_t import MaxT
from ppmle.inference.means.predictors import Predictors, predictors_of
from ppmle.inference.notes import noted
from ppmle.inference.prediction.predictive_state import population_groups
from ppmle.inference.prediction.scenario import Names, Predictand, Scenario
from ppmle.model.formula.formula import is_number
from ppmle.model.layout import Field
from ppmle.model.response.declared import observed_rows
from ppmle.model.response.means import trials_of
from ppmle.optimize.box import Box
from ppmle.problem.rows.weights import row_weights
from ppmle.text.numbers import percent
from ppmle.text.printout import Part, Printable
from ppmle.text.results import result_table
from ppmle.text.wording import listing, suggestion

_PURPOSE = "Marginal means"
_MOST_CELLS = 200_000  # Of the grid, each of which is a row to predict.
_MOST_MEANS = 100  # They have 4,950 pairs, whose adjustment takes some seconds.
_MOST_VALUES = 12  # A number that takes no more values than this can stand for a factor in ``by``.


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(Printable):
    """The result of ``marginal_means``.

    Attributes:
        table: For each level, its ``mean``, ``se``, ``df``, ``lower`` and ``upper``.
        contrasts: For each pair of levels, the first's mean less the second's: the ``difference``,
            ``se``, ``df``, ``lower``, ``upper``, ``t`` and ``p``. These intervals and p-values
            hold for all the pairs at once.
    """

    table: pd.DataFrame
    contrasts: pd.DataFrame

    def _printout(self) -> list[Part]:
        return [result_table(frame) for frame in (self.table, self.contrasts) if len(frame)]


def marginal_means(
    fit: Fit,
    by: str | Sequence[str],
    *,
    at: Mapping[str, Any] | None = None,
    scale: Literal["response", "link"] = "response",
    of: str | None = None,
    new_groups: bool | Names = None,
    ci_prob: float = 0.95,
) -> MarginalMeans:
    """The mean at each level of a factor, and the differences between them, by Tukey's method.

    The levels of the other factors count equally, and other numbers are held at their means.

    Args:
        fit: The fit, of a Bambi model or of one whose predictors are ``pm.Data``.
        by: A predictor, or several for each combination of their levels.
        at: ``{predictor: value}`` to hold it there. Several values are averaged over, or for a
            predictor in ``by``, are its levels.
        scale: ``"response"`` averages the mean response, per trial if it has trials, and without
            any censoring. ``"link"`` averages a formula's linear predictor.
        of: The observed variable or Deterministic to average, if there is more than one.
        new_groups: By default the means are the population's, averaged over the random effects of
            groups. False gives those of the fitted groups. True or a list is as for ``predict``.
        ci_prob: The level of each mean's interval, and of the differences' intervals together.
    """
    critical_z(ci_prob)
    if scale not in ("response", "link"):
        raise ModelError(f"scale must be 'response' or 'link', not {scale!r}.")
    options = {"censored": False, "new_groups": population_groups(fit, _PURPOSE, new_groups)}
    fitted = Scenario(fit, _PURPOSE, **options)
    name = fitted.only(of)
    if scale == "link" and (of or not fitted.formula):
        raise ModelError(
            "Only a formula has a link. Declare the linear predictor as a Deterministic, and name "
            'it in of= without scale="link".'
        )
    predictors, names = predictors_of(fitted, name), [by] if isinstance(by, str) else list(by)
    values = _grid_values(fitted, predictors, names, at or {})
    grid = pd.MultiIndex.from_product(list(values.values()), names=list(values)).to_frame(False)
    scenario = Scenario(fit, _PURPOSE, predictors.data(grid), **options)
    target = scenario.linear_predictor() if scale == "link" else scenario.target(name)
    if target.field.shape[:1] != (len(grid),):
        raise ModelError(f"{name} has no value for each row, so it has no marginal means.")

    levels, columns = [values[key] for key in names], target.field.without_axis(0)
    count, trials = prod(map(len, levels)), _trials(target)
    averaging = sparse.kron(sparse.eye_array(count), np.full((1, len(grid) // count), count))
    weights = sparse.csr_array(sparse.kron(averaging, sparse.eye_array(columns.size)) / len(grid))
    weights = sparse.csr_array(weights / trials)
    ends = (-np.inf, np.inf) if scale == "link" else scenario.limits(target)
    lower, upper = (np.broadcast_to(end, trials.shape) / trials for end in ends)
    box = Box(*(np.full(weights.shape[0], end) for end in (lower.min(), upper.max())))
    index = _with_columns(pd.MultiIndex.from_product(levels, names=names), columns)

    notes = _notes(scenario, target, values, names, scale)
    means = _means(target, weights, box, ci_prob).set_axis(index)
    pairs, labels = _pairs(levels, columns)
    contrasts = _contrasts(target, sparse.csr_array(pairs @ weights), ci_prob).set_axis(labels)
    plain, tested = f"{percent(ci_prob)} intervals.", int(contrasts["p"].count())
    joint = f"{percent(ci_prob)} intervals and p-values hold for {tested:,} pairs at once (Tukey)."
    return MarginalMeans(
        noted(means, fit, plain, *notes), noted(contrasts, fit, joint if tested > 1 else plain)
    )


def _grid_values(
    scenario: Scenario, predictors: Predictors, by: list[str], at: Mapping[str, Any]
) -> dict[str, list]:
    """The values that each predictor takes in the grid, those of ``by`` first."""
    if not by or len(set(map(str, by))) < len(by) or not isinstance(at, Mapping):
        raise ModelError("by takes the names of different predictors, and at a dict of values.")
    for argument, names in (("by", by), ("at", at)):
        for name in names:
            predictors.require(name, argument)
    found, weights = {}, _declared_weights(scenario, len(predictors.rows))
    for name in dict.fromkeys([*by, *predictors.rows]):
        seen, levels = predictors.rows[name], predictors.levels.get(name)
        if name in at:
            found[name] = _given(name, at[name], None if scenario.formula else levels)
        elif levels is not None:
            found[name] = levels
        elif name not in by:
            found[name] = [np.average(seen, weights=weights) if is_number(seen) else seen.mean()]
        elif seen.nunique() <= _MOST_VALUES:
            found[name] = sorted(seen.unique().tolist())
        else:
            raise ModelError(
                f"by: {name} is no factor. Give its values, as at={{{name!r}: [...]}}."
            )
    if (count := prod(len(found[name]) for name in by)) > _MOST_MEANS:
        raise ModelError(f"by has {count:,} levels. Choose up to {_MOST_MEANS} of them with at=.")
    if (count := prod(map(len, found.values()))) > _MOST_CELLS:
        raise ModelError(
            f"The factors have {count:,} combinations of levels, and the most is {_MOST_CELLS:,}. "
            "Hold some of them at one level with at=."
        )
    return found


def _declared_weights(scenario: Scenario, count: int) -> Vector | None:
    """A row counts in a predictor's mean as it did in the fit."""
    rows = observed_rows(scenario.fitted, next(iter(scenario.terms.values())))
    if len(scenario.terms) > 1 or rows.shape != (count,):
        return None
    weights = rows.astype(float)
    weights[rows] = row_weights(scenario.problem)
    return weights


def _given(name: str, given: Any, levels: list | None) -> list:
    values = list(dict.fromkeys(given)) if is_list_like(given) else [given]
    if not values:
        raise ModelError(f"at: {name} has no value.")
    for value in values:
        if levels is not None and value not in levels:
            hint = suggestion(value, map(str, levels))
            raise ModelError(f"at: {name} has no level {value!r}. {hint}")
    return values


def _trials(target: Predictand) -> Vector:
    """Those of each element; 1 if it is no count out of so many."""
    trials = trials_of(target.term) if target.term else None
    counts = 1.0 if trials is None else evaluate([trials], target.graph.at_anchor)[0]
    return np.broadcast_to(np.transpose(counts), target.field.shape[::-1]).T.ravel()


def _means(target: Predictand, weights: Sparse, box: Box, ci_prob: float) -> pd.DataFrame:
    found, df = target.state.calibrated(replace(target.averaged, weights=weights))
    lower, upper = Calibrated.plain(found.value, found.se, df).limits(box, ci_prob).T
    columns = {"mean": found.value, "se": found.se, "df": df, "lower": lower, "upper": upper}
    return pd.DataFrame(columns)


def _contrasts(target: Predictand, weights: Sparse, ci_prob: float) -> pd.DataFrame:
    names = ["difference", "se", "df", "lower", "upper", "t", "p"]
    if not weights.shape[0]:
        return pd.DataFrame(columns=names, dtype=float)
    state = target.state
    found, df = state.calibrated(replace(target.averaged, weights=weights))
    factor = found.cov_factor
    if state.is_conditional:
        # The estimates' own factor has one column for all the latents, and so no correlations.
        factor = weights @ target.mean.jacobian(state.point, state.cov_factor)
    value, se = found.value, found.se
    with np.errstate(all="ignore"):
        largest = MaxT.of(np.where(se[:, None] > 0, factor, 0.0))
        t, reach = value / np.where(se > 0, se, np.nan), largest.critical(ci_prob, df) * se
        columns = value, se, df, value - reach, value + reach, t, largest.sf(t, df)
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def _pairs(levels: list[list], columns: Field) -> tuple[Sparse, pd.Index]:
    """The weights of the differences, in the order of the upper triangle, and their labels."""
    cells = [", ".join(map(str, cell)) for cell in pd.MultiIndex.from_product(levels)]
    first, second = np.triu_indices(len(cells), 1)
    each = sparse.eye_array(len(cells), format="csr")
    labels = [f"{cells[i]} - {cells[j]}" for i, j in zip(first, second, strict=True)]
    index = _with_columns(pd.MultiIndex.from_arrays([labels], names=["contrast"]), columns)
    return sparse.kron(each[first] - each[second], sparse.eye_array(columns.size), "csr"), index


def _with_columns(rows: pd.MultiIndex, columns: Field) -> pd.Index:
    """A row for each category too, if the response has them."""
    table = rows.to_frame(index=False)
    for dim, labels in zip(columns.dims, columns.coords, strict=True):
        table = table.merge(pd.DataFrame({dim: labels}), how="cross")
    return table.set_index(list(table.columns)).index


def _notes(
    scenario: Scenario, target: Predictand, values: Mapping[str, list], by: list[str], scale: str
) -> list[str]:
    others = {name: own for name, own in values.items() if name not in by}
    averaged = [name for name, own in others.items() if len(own) > 1]
    averaged += ["the population of groups"] * bool(scenario.state.new_effects)
    held = [
        f"{name} = {own[0]:{'.4g' * isinstance(own[0], float)}}"
        for name, own in others.items()
        if len(own) == 1
    ]
    remarks = {
        "On the scale of the link.": scale == "link",
        "Per trial.": target.term and trials_of(target.term) is not None,
        f"Averaged over {listing(averaged, 12)}.": averaged,
        f"At {listing(held, 12)}.": held,
    }
    return [text for text, applies in remarks.items() if applies]
