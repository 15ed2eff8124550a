"""A fitted curve over the data, with the likelihood's band and each posterior's."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from ppmle.arrays import Vector
from ppmle.display.fitted_curves import FittedCurve, fitted_curves
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.diagnostics import INCHES, draw_observations
from ppmle.display.plots.forest import series_style, span
from ppmle.display.plots.observations import responses
from ppmle.display.sources import DATA_ALONE, Results, Source, results_of
from ppmle.errors import ModelError
from ppmle.model.labels import keys_of
from ppmle.text.numbers import percent

_JITTER = 0.12  # The observations of a level are spread this far to each side of it.
_LINES = ("-", "--", "-.", ":")
# A band may take the axis this share of the range of the data and the curves beyond that range.
_BAND_REACH = 0.5


def plot_curve(
    fit: Source,
    predictors: str | Sequence[str] | None = None,
    *,
    by: str | None = None,
    var_names: str | list[str] | None = None,
    ci_prob: float | None = None,
    col_wrap: int = 4,
    figure_kwargs: FigureKwargs = None,
) -> PlotCollection:
    """Plot the fitted mean and its band against a predictor, over the observations.

    Other numbers are held at their means, other factors at their commonest levels, and random
    effects of groups at their centre.

    Args:
        fit: A fit, or the result of ``compare_posterior`` to add each posterior's curve.
        predictors: Their names. By default, those that move the mean most.
        by: A factor, each of whose levels gets a panel.
        var_names: The observed variables to show. By default, all.
        ci_prob: The level of the band at each point. By default 0.95, or that of a comparison.
        col_wrap: The most panels in a row.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` holds, for each panel, the predictor ``x`` and the likelihood's
        ``mean``, ``lower`` and ``upper``.
    """
    results, along = results_of(fit, None, ci_prob), keys_of(predictors)
    chosen = responses(results.fit, var_names)
    curves = [curve for each in chosen for curve in fitted_curves(results, each, along, by)]
    if not curves:
        raise ModelError(
            "There is no curve to draw by default: the mean has no formula, or no predictor but "
            "several factors. Name a predictor, or see ppmle.plot_fitted."
        )
    canvas.check_count(len(curves))
    figure = canvas.grid(curve_panels(results, curves), col_wrap, figure_kwargs, INCHES)
    names = ["x", "mean", "lower", "upper"]
    tables = [pd.DataFrame(np.column_stack([c.grid, c.likelihood]), columns=names) for c in curves]
    drawn = pd.concat(dict(enumerate(tables)), names=["panel", "point"]).to_xarray()
    return canvas.collection(figure, drawn)


def curve_panels(results: Results, curves: Sequence[FittedCurve]) -> list[Panel]:
    """The curves of one response have the same vertical range, so that they can be compared."""
    panels = []
    for curve in curves:
        where = f", where {curve.title}" if curve.title else ""
        words = f"The fitted {curve.response} against {curve.predictor}{where}, over the data."
        limits = _range([each for each in curves if each.response == curve.response])
        panels.append(Panel(partial(_draw, results, curve, limits), words))
    return panels


def _range(curves: Sequence[FittedCurve]) -> Vector:
    bands = np.vstack([b for each in curves for b in (each.likelihood, *each.posteriors.values())])
    needed = np.concatenate([bands[:, 0], *(each.observations[:, 1] for each in curves)])
    needed = needed[np.isfinite(needed)]
    reach = _BAND_REACH * np.ptp(needed)
    wanted = bands[np.isfinite(bands)].clip(needed.min() - reach, needed.max() + reach)
    return np.array(span(np.concatenate([needed, wanted])))


def _draw(results: Results, curve: FittedCurve, limits: Vector, ax: Axes) -> None:
    x, y, censoring = curve.observations.T
    alone = f"fitted mean, {percent(results.ci_prob)} interval"
    bands = {alone if results.compared is None else DATA_ALONE: curve.likelihood}
    bands |= {results.plain_name(name): band for name, band in curve.posteriors.items()}
    if curve.scale == "levels":
        places = np.arange(curve.grid.size)
        x = (
            np.searchsorted(curve.grid, x)
            + np.random.default_rng(0).uniform(-1, 1, x.size) * _JITTER
        )
        ax.set_xticks(
            places, [canvas.wrapped(level, 12) for level in curve.levels], **canvas.LITERAL
        )
        ax.set_xlim(-0.4, places[-1] + 0.7)
    elif curve.scale == "log":
        canvas.log_x_axis(ax, curve.grid)
    draw_observations(ax, x, y, censoring, canvas.DATA, "observed")
    for k, (name, band) in enumerate(bands.items()):
        (colour, marker), (centre, lower, upper) = series_style(k), band.T
        if curve.scale == "levels":
            beside = places + _JITTER + 0.35 * (k + 1) / len(bands)
            ax.vlines(beside, lower, upper, colour, linewidth=1.8)
            ax.plot(beside, centre, marker, color=colour, markersize=5, label=name)
        else:
            shade = 0.2 if len(bands) <= 2 or k == 0 else 0.08
            ax.fill_between(curve.grid, lower, upper, color=colour, alpha=shade, linewidth=0)
            line = _LINES[k % len(_LINES)]
            ax.plot(curve.grid, centre, line, color=colour, linewidth=1.8, label=name, zorder=3)
    ax.set_ylim(*limits)
    canvas.name_panel(ax, curve.title, curve.predictor, curve.response)
