"""Fitted survival curves over the Kaplan-Meier estimate, and curves of quantiles."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arrays import Vector
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.forest import series_style
from ppmle.display.plots.observations import ObservedVariable, responses
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.inference.means.survival import SurvivalCurves
from ppmle.inference.prediction.scenario import Names

_INCHES = (4.2, 3.0)
_TIMES = 60
_PROBS = np.array([0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.98])
_MOST_CURVES = 8  # More could not be told apart.
_MOST_MARKS = 200  # Of censored values on one curve. More would hide it.
_LINES = ("-", "--", "-.", ":")


def plot_survival(
    fit: Fit,
    data: Any = None,
    *,
    by: Any = None,
    kind: str = "survival",
    of: str | None = None,
    new_groups: bool | Names = None,
    ci_prob: float = 0.95,
    figure_kwargs: FigureKwargs = None,
) -> PlotCollection:
    """Plot survival curves with their bands, over the Kaplan-Meier estimate of the same rows.

    New rows have no such estimate, and neither have data that are censored on both sides.

    Args:
        fit: A fit of a continuous response.
        data: New rows, as for ``predict``, each of which gets a curve.
        by: A predictor's name, or a label for each fitted row: each level gets its rows' curve.
        kind: ``"survival"``, or ``"quantile"`` for the quantiles against their probability.
        of: The observed variable, if there is more than one.
        new_groups: As for ``survival``.
        ci_prob: The level of the band at each point.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` holds the fitted curves.
    """
    if kind not in ("survival", "quantile"):
        raise ModelError(f"kind must be 'survival' or 'quantile', not {kind!r}.")
    curves = SurvivalCurves(fit, data, by, of, new_groups)
    labels = [None] if curves.labels is None else list(curves.labels)
    if len(labels) > _MOST_CURVES:
        raise ModelError(
            f"This would draw {len(labels):,} curves, and the most is {_MOST_CURVES}. "
            "ppmle.survival gives them as a table."
        )
    seen = responses(fit, curves.name)
    if kind == "survival":
        observed = np.concatenate([each.observed for each in seen])
        start = 0.0 if curves.support[0] == 0 else observed.min()
        table = curves.survival(np.linspace(start, observed.max(), _TIMES), ci_prob)
    else:
        table = curves.quantiles(_PROBS, ci_prob)
    steps = [_kaplan_meier(seen, curves, k) if data is None else None for k in range(len(labels))]
    panel = Panel(partial(_draw, curves, table, steps, kind), "")
    figure = canvas.grid([panel], 1, figure_kwargs, _INCHES)
    along = table.index.get_level_values(-1)[: len(table) // len(labels)]
    index = pd.MultiIndex.from_product([range(len(labels)), along], names=["curve", along.name])
    drawn = table.set_axis(index).to_xarray().drop_attrs()
    if curves.labels is not None:
        return canvas.collection(figure, drawn.assign_coords(curve=curves.labels.to_numpy()))
    return canvas.collection(figure, drawn.isel(curve=0, drop=True))


def kaplan_meier(times: Vector, censoring: Vector, weights: Vector) -> tuple[Vector, Vector] | None:
    """Each distinct time, and the survival just after it. None if censored on both sides."""
    if (censoring < 0).any():
        if (censoring > 0).any() or (mirrored := kaplan_meier(-times, -censoring, weights)) is None:
            return None
        # The mirror image gives P(Y < t), whose value at the next time is P(Y ≤ t).
        return -mirrored[0][::-1], 1 - np.append(mirrored[1][::-1][1:], 1)
    distinct, which = np.unique(times, return_inverse=True)
    at_risk = np.bincount(which, weights)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(which, weights * (censoring == 0)) / at_risk)


def _kaplan_meier(seen: list[ObservedVariable], curves: SurvivalCurves, k: int) -> tuple | None:
    """That of one curve's rows, and which of its times are censored."""
    columns = [
        [each.observed, each.censoring, curves.counts[own], curves.curve_of[own]]
        for each in seen
        for own in [each.cells.ravel()]
    ]
    times, censoring, weights, curve = np.hstack(columns)
    own = (curve == k) & (weights > 0)
    found = kaplan_meier(times[own], censoring[own], weights[own])
    return found and (*found, np.isin(found[0], times[own & (censoring != 0)]))


def _draw(curves: SurvivalCurves, table: pd.DataFrame, steps: list, kind: str, ax: Axes) -> None:
    along, labels = table.index.get_level_values(-1).to_numpy(), curves.labels
    parts = zip(np.split(table.to_numpy(), len(steps)), np.split(along, len(steps)), strict=True)
    for k, (values, x) in enumerate(parts):
        colour, (centre, _, lower, upper) = series_style(k)[0], values.T
        label = "fitted" if labels is None else f"{labels.name} = {labels[k]}"
        ax.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
        ax.plot(x, centre, _LINES[k % len(_LINES)], color=colour, linewidth=1.8, label=label)
        if steps[k]:
            times, after, is_censored = steps[k]
            first = min(times[0], x[0]) if kind == "survival" else times[0]
            across = np.append(first, times.repeat(2))
            down = np.append(1, after).repeat(2)[:-1]
            is_few = is_censored.sum() <= _MOST_MARKS
            marks = times[is_censored & is_few], after[is_censored & is_few]
            ax.plot(*_placed(across, down, kind), color=colour, linewidth=0.9)
            ax.plot(*_placed(*marks, kind), "+", color=colour, markersize=5, mew=0.8)
    if any(steps):
        ax.plot([], [], color=canvas.DATA, linewidth=0.9, label="Kaplan-Meier")
    if any(own and 0 < own[2].sum() <= _MOST_MARKS for own in steps):
        ax.plot([], [], "+", color=canvas.DATA, markersize=5, mew=0.8, label="censored")
    if kind == "survival":
        ax.set_ylim(-0.02, 1.02)
        canvas.name_panel(ax, "", curves.true_name, "survival probability")
    else:
        canvas.name_panel(ax, "", "probability", f"quantile of {curves.true_name}")


def _placed(times: Vector, survival: Vector, kind: str) -> tuple[Vector, Vector]:
    return (times, survival) if kind == "survival" else (1 - survival, times)
