"""A fitted curve over the data, with the likelihood's band and each posterior's."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ppmle.arrays import Vector
from ppmle.display.fitted_curves import FittedCurve
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import Axes, Panel
from ppmle.display.plots.diagnostics import draw_observations
from ppmle.display.plots.forest import series_style, span
from ppmle.display.sources import DATA_ALONE, Results

_JITTER = 0.12  # The observations of a level are spread this far to each side of it.
_LINES = ("-", "--", "-.", ":")
# A band may take the axis this share of the range of the data and the curves beyond that range.
_BAND_REACH = 0.5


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
    bands = {DATA_ALONE: curve.likelihood}
    bands |= {results.plain_name(name): band for name, band in curve.posteriors.items()}
    if curve.scale == "levels":
        places = np.arange(curve.grid.size)
        x = (
            np.searchsorted(curve.grid, x)
            + np.random.default_rng(0).uniform(-1, 1, x.size) * _JITTER
        )
        ax.set_xticks(places, [f"{level:g}" for level in curve.grid])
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
