"""A quantity's posterior along a family of priors."""

from functools import partial
from typing import Any

import numpy as np

from ppmle.arrays import Vector
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import GUIDE, Axes, FigureKwargs, Panel, PlotCollection
from ppmle.errors import ModelError
from ppmle.posterior.sweep import Sweep
from ppmle.text.numbers import percent

SWEEP_INCHES = (4.4, 3.1)
_LOG_RANGE = 20  # Positive values that span this factor may get a logarithmic axis.
# The likelihood's interval may take the axis this many times the band's range beyond that range.
_LIKELIHOOD_REACH = 1.5


def plot_sweep(sweep: Sweep, *, figure_kwargs: FigureKwargs = None) -> PlotCollection:
    """Plot a quantity's median and interval along a family of priors, and its ``p_above``.

    The likelihood's estimate and interval, the null value, the tipping point and the result under
    your own prior are marked. A quantity that has no null value has no panel of ``p_above``.

    Args:
        sweep: The result of ``prior_sweep``.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` is the sweep's table.
    """
    if not isinstance(sweep, Sweep):
        raise ModelError(f"plot_sweep takes the result of prior_sweep, not {type(sweep).__name__}.")
    figure = canvas.grid(sweep_panels(sweep), 2, figure_kwargs, SWEEP_INCHES)
    return canvas.collection(figure, sweep.table.to_xarray())


def sweep_panels(sweep: Sweep) -> list[Panel]:
    along = f"against the {sweep.axis_name}."
    words = f"The posterior median and interval of {sweep.var_name} {along}"
    panels = [Panel(partial(_draw_estimates, sweep), words)]
    if sweep.table["p_above"].notna().any():
        words = f"The probability that {sweep.var_name} is above {sweep.null:g}, {along}"
        panels.append(Panel(partial(_draw_probability, sweep), words))
    return panels


def _columns(sweep: Sweep, *names: str) -> list[Vector]:
    table = sweep.table.sort_index()
    return [table.index.to_numpy(float), *table[list(names)].to_numpy(float).T]


def _draw_estimates(sweep: Sweep, ax: Axes) -> None:
    x, median, lower, upper = _columns(sweep, "median", "post_lower", "post_upper")
    colour, level = canvas.posterior_colour(), percent(sweep.ci_prob)
    _draw_frame(sweep, x, ax)
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
    ax.plot(x, median, ".-", color=colour, linewidth=1.8, label=f"posterior median, {level}")
    own, mark = np.array(sweep.own), canvas.text_colour()
    if np.isfinite(sweep.own_value):
        ax.vlines(sweep.own_value, own[1], own[2], mark, linewidth=1.4, zorder=4)
        ax.plot(sweep.own_value, own[0], "D", color=mark, ms=5, zorder=4, label=_own_name(sweep))
    elif np.isfinite(own).all():
        # It is none of the family, so it has no place along the axis.
        across: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "clip_on": False}
        ax.plot([1.03] * 2, own[1:], color=mark, linewidth=1.4, **across)
        ax.plot(1.03, own[0], "D", color=mark, ms=5, label=_own_name(sweep), **across)
    low, high = ax.get_ylim()
    mle, *limits = sweep.likelihood
    colour = canvas.likelihood_colour()
    if np.isfinite(mle):
        ax.axhline(mle, color=colour, linewidth=1.4, label="maximum likelihood")
    for limit in filter(np.isfinite, limits):
        ax.axhline(limit, color=colour, lw=1, ls="--", label=f"its {level} interval")
    if np.isfinite(sweep.null):
        ax.axhline(sweep.null, color=GUIDE, linewidth=0.9, zorder=1)
    reach = _LIKELIHOOD_REACH * (high - low)
    ax.set_ylim(*np.clip(ax.get_ylim(), low - reach, high + reach))
    canvas.name_panel(ax, x=sweep.axis_name, y=sweep.var_name)


def _draw_probability(sweep: Sweep, ax: Axes) -> None:
    from matplotlib.ticker import PercentFormatter

    x, p_above = _columns(sweep, "p_above")
    _draw_frame(sweep, x, ax)
    ax.plot(x, p_above, ".-", color=canvas.posterior_colour(), linewidth=1.8)
    # The interval excludes the null value where the probability lies beyond one of these.
    for level in ((1 - sweep.ci_prob) / 2, (1 + sweep.ci_prob) / 2):
        ax.axhline(level, color=GUIDE, linewidth=0.9, zorder=1)
    if x[0] <= sweep.own_value <= x[-1]:
        height = np.interp(sweep.own_value, x, p_above)
        ax.plot(sweep.own_value, height, "D", color=canvas.text_colour(), ms=5, zorder=4)
    ax.set_ylim(-0.03, 1.03)
    ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    canvas.name_panel(ax, x=sweep.axis_name, y=f"probability above {sweep.null:g}")


def _draw_frame(sweep: Sweep, x: Vector, ax: Axes) -> None:
    """The scale of the horizontal axis, and the tipping point."""
    if 0 < x[0] <= x[-1] / _LOG_RANGE and np.median(x) < x[-1] / 3:
        canvas.log_x_axis(ax, x)
    if np.isfinite(sweep.tipping_point):
        label = f"tipping point: {sweep.tipping_point:.3g}"
        ax.axvline(sweep.tipping_point, color=canvas.text_colour(), lw=1.1, ls=":", label=label)


def _own_name(sweep: Sweep) -> str:
    return f"your prior: {sweep.own_prior}" if sweep.own_prior else "your prior"
