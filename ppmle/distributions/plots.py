"""Fitted distributions against their sample: density, Q-Q and survival plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arrays import Vector
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import Axes, PlotCollection
from ppmle.distributions.empirical import EmpiricalCdf
from ppmle.distributions.fitted import FittedDistribution
from ppmle.distributions.sample import Sample
from ppmle.errors import ModelError
from ppmle.text.wording import choices

KINDS = ("density", "qq", "survival")
_LINES = ("-", "--", "-.", ":")
# More points on a curve or a Q-Q plot, or more bars in a histogram, would show nothing more.
_MOST_POINTS = 300
_MOST_BARS = 50
_NEARLY_ONE = 1 - 1e-9  # Above this a probability is a rounded 1, and has no finite quantile.


@dataclass(frozen=True)
class PlotData:
    """What the panels draw."""

    sample: Sample
    ecdf: EmpiricalCdf
    fitted: Mapping[str, FittedDistribution]
    is_discrete: bool

    @cached_property
    def span(self) -> tuple[float, float]:
        """The range of the data, less any far outliers that would squeeze the rest."""
        values, counts = self.sample.values, self.sample.counts
        low, high = np.quantile(values, [0.05, 0.95], weights=counts, method="inverted_cdf")
        reach = 1.5 * (high - low) or np.inf
        ends = np.r_[values, self.ecdf.at]
        return max(ends.min(), low - reach), min(ends.max(), high + reach)

    @cached_property
    def grid(self) -> Vector:
        grid = np.linspace(*self.span, _MOST_POINTS)
        return np.unique(np.round(grid)) if self.is_discrete else grid


def plot(
    data: PlotData, kinds: Sequence[str], figure_kwargs: canvas.FigureKwargs
) -> PlotCollection:
    drawers = dict(zip(KINDS, (_density, _qq, _survival), strict=True))
    for kind in kinds or [""]:
        if kind not in drawers:
            raise ModelError(f"There is no plot of kind {kind!r}. {choices(KINDS)}")
    panels = [canvas.Panel(partial(drawers[kind], data), kind) for kind in kinds]
    figure = canvas.grid(panels, len(panels), figure_kwargs, (3.5, 3.0))
    drawn = xr.Dataset({"cdf": ("value", data.ecdf.below)}, {"value": data.ecdf.at})
    return canvas.collection(figure, drawn)


def _density(data: PlotData, ax: Axes) -> None:
    edges = _bin_edges(data)
    # The first bin includes its lower edge.
    below = data.ecdf(np.r_[np.nextafter(edges[0], -np.inf), edges[1:]])
    heights = np.diff(below) / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color=canvas.GUIDE, alpha=0.35, label="data")
    dots: dict[str, Any] = {"marker": "o", "markersize": 3} if data.is_discrete else {}
    for k, (name, fitted) in enumerate(data.fitted.items()):
        ax.plot(data.grid, fitted.pdf(data.grid), label=name, **_line(k), **dots)
    # A density may have a pole at the end of its support.
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.6 * heights.max(initial=0) or np.inf))
    canvas.name_panel(ax, "", data.sample.name, "probability" if data.is_discrete else "density")


def _bin_edges(data: PlotData) -> Vector:
    low, high = data.span
    count = int(min(2 * np.cbrt(data.sample.counts.sum()) + 1, _MOST_BARS))
    if data.is_discrete:
        width = 1 if high - low < _MOST_BARS else np.ceil((high - low) / count)
        return np.arange(np.floor(low) - 0.5, high + width, width)
    if not data.sample.has_intervals:
        return np.histogram_bin_edges([low, high], count)
    # Grouped data say nothing of the spread within a group.
    ends = np.unique([data.sample.lower, data.sample.upper])
    ends = ends[np.isfinite(ends)]
    return ends if ends.size <= _MOST_BARS else np.histogram_bin_edges([low, high], count)


def _qq(data: PlotData, ax: Axes) -> None:
    at, below = data.ecdf
    # A jump is drawn at its middle. Within an interval, only the height at its end is known.
    is_jump = np.isin(at, data.sample.lower[data.sample.is_exact])
    p = below - is_jump * np.diff(below, prepend=0) / 2
    usable = np.flatnonzero(p < _NEARLY_ONE)
    count = min(usable.size, _MOST_POINTS)
    shown = usable[np.linspace(0, usable.size - 1, count).round().astype(int)]
    for k, (name, fitted) in enumerate(data.fitted.items()):
        style: dict[str, Any] = {"marker": canvas.posterior_marker(k), "ms": 3, "alpha": 0.7}
        ax.plot(fitted.quantile(p[shown]), at[shown], ls="", color=f"C{k}", label=name, **style)
    if shown.size:
        ax.axline((at[0], at[0]), slope=1, color=canvas.GUIDE, linewidth=1, zorder=0)
    canvas.name_panel(ax, "", "fitted quantile", data.sample.name)


def _survival(data: PlotData, ax: Axes) -> None:
    low, high = data.span
    if data.sample.has_intervals:
        # Within an interval, the data do not say where the curve falls.
        x = data.ecdf.at[data.ecdf.at <= high]
        ax.plot(x, 1 - data.ecdf(x), "o", color=canvas.GUIDE, markersize=4)
    else:
        x = np.unique(np.r_[low, data.ecdf.at.clip(low, high), high])
        ax.step(np.r_[low, x], np.r_[1, 1 - data.ecdf(x)], where="post", color=canvas.GUIDE)
    drawstyle = "steps-post" if data.is_discrete else "default"
    for k, (name, fitted) in enumerate(data.fitted.items()):
        above = 1 - fitted.cdf(data.grid)
        ax.plot(data.grid, above, drawstyle=drawstyle, label=name, **_line(k))
    ax.set_ylim(0, 1.02)
    canvas.name_panel(ax, "", data.sample.name, "share above")


def _line(k: int) -> dict[str, Any]:
    return {"color": f"C{k}", "linestyle": _LINES[k % len(_LINES)], "linewidth": 1.5}
