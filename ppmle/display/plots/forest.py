"""Estimates and intervals, a row for each element, from the likelihood and the posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from ppmle.arrays import Array, Indices, Matrix
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import GUIDE, LITERAL, Axes, Figure, FigureKwargs, PlotCollection
from ppmle.display.sources import Results, Source, median_and_interval, results_of
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, Selection, VarNames, select
from ppmle.inference.intervals.kinds import kind_or_quick
from ppmle.text.numbers import percent

_MOST_ROWS = 200
# Rows share an axis while the intervals of each take at least this share of it.
_SMALLEST_SHARE = 1 / 10


@dataclass(frozen=True, eq=False)
class Forest:
    """Each series has a row of estimate, lower and upper limit for each label.

    The first series is the likelihood's. Each block lists the rows that share an axis.
    """

    labels: Sequence[str]
    series: Mapping[str, Matrix]
    blocks: Sequence[Indices]
    axis_name: str = ""

    @property
    def names(self) -> list[str]:
        return [canvas.wrapped(label, 38, 2) for label in self.labels]

    @property
    def inches(self) -> tuple[float, float]:
        lines = [name.splitlines() or [""] for name in self.names]
        row = max(0.06 + 0.17 * max(map(len, lines)), 0.11 + 0.11 * len(self.series))
        width = 4.2 + 0.072 * max(len(line) for name in lines for line in name)
        return width, row * len(lines) + 0.45 * len(self.blocks) + 0.2 * len(self.series) + 0.3

    def draw(self, figure: Figure) -> None:
        heights, names = [len(block) + 0.2 for block in self.blocks], self.names
        axes = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for ax, block in zip(axes, self.blocks, strict=True):
            series = {name: rows[block] for name, rows in self.series.items()}
            draw_rows(ax, [names[k] for k in block], series, reference=0.0)
            canvas.tidy(ax, 6)
        axes[-1].set_xlabel(self.axis_name)
        canvas.add_legend(figure, canvas.legend_entries(axes))


def plot_forest(
    fit: Source,
    idata: Any = None,
    *,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    scale: Literal["grouped", "shared", "se"] = "grouped",
    figure_kwargs: FigureKwargs = None,
) -> PlotCollection:
    """Plot each estimate with its interval, beside the posterior's if there is one.

    An arrow marks an estimate or a limit at infinity.

    Args:
        fit: A fit, or the result of ``compare_posterior``.
        idata: A posterior, a dict of them, or a comparison that is already made.
        var_names: The parameters, Deterministics or labels to show. By default, all parameters.
        filter_vars: ``"like"`` or ``"regex"``, to match names as ArviZ does.
        coords: The coordinates to keep.
        ci_prob: The level of all intervals: 0.95, or that of the comparison.
        ci_kind: As in ``confint``. By default that of the comparison, or else of ``summary``.
        scale: ``"grouped"`` gives a row another axis if its intervals would be hard to see.
            ``"shared"`` has one axis. ``"se"`` shows the distance from the MLE in
            standard errors.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` holds the numbers that are drawn.
    """
    if scale not in ("grouped", "shared", "se"):
        raise ModelError(f"scale must be 'grouped', 'shared' or 'se', not {scale!r}.")
    selection: dict[str, Any] = {"filter_vars": filter_vars, "coords": coords}
    results = results_of(fit, idata, ci_prob, ci_kind=ci_kind, var_names=var_names, **selection)
    chosen = select(results.fit, var_names, **selection)
    if not 0 < chosen.size <= _MOST_ROWS:
        raise ModelError(
            f"A forest plot takes 1 to {_MOST_ROWS} rows, not {chosen.size:,}. "
            "Choose them with var_names= or coords=."
        )
    kind = kind_or_quick(results.fit, ci_kind or (results.first and results.first.ci_kind))
    labels, known = chosen.labels, results.known_limits(kind)
    if set(labels) <= set(known):
        limits = np.array([known[label] for label in labels])
    else:
        limits = kind.limits(chosen, results.ci_prob, None, True)
    forest = forest_of(results, chosen, limits, kind.label)
    if scale != "grouped":
        forest = replace(forest, blocks=[np.arange(chosen.size)])
    if scale == "se":
        forest = _in_standard_errors(forest, chosen)
    figure = canvas.new_figure(forest.inches, figure_kwargs)
    forest.draw(figure)
    data = {name: (("label", "statistic"), rows) for name, rows in forest.series.items()}
    axes = {"label": labels, "statistic": ["estimate", "lower", "upper"]}
    return canvas.collection(figure, xr.Dataset(data, axes))


def forest_of(results: Results, chosen: Selection, limits: Matrix, kind_label: str) -> Forest:
    mle = np.column_stack([chosen.mle, limits])
    series = {f"MLE, {percent(results.ci_prob)} {kind_label}": mle}
    for name, draws in results.draws(chosen.elements).items():
        rows = median_and_interval(np.transpose(draws), results.ci_prob)
        series[results.series_name(name)] = rows
    return Forest(chosen.labels, series, shared_axes(series))


def draw_rows(
    ax: Axes,
    names: Sequence[str],
    series: Mapping[str, Matrix],
    reference: float,
    explain: bool = True,
) -> None:
    """A point and an interval from each series on each row, the first row at the top."""
    left, right = span(np.concatenate(list(series.values())))
    rows, gap = np.arange(len(names)), min(0.34, 0.8 / len(series))
    ax.set(xlim=(left, right), ylim=(len(names) - 0.4, -0.6))
    for row in rows[1::2]:
        ax.axhspan(row - 0.5, row + 0.5, color=GUIDE, alpha=0.09, linewidth=0)
    ax.axvline(reference, color=GUIDE, linewidth=0.8, zorder=1)
    for k, (name, numbers) in enumerate(series.items()):
        y = rows + gap * (k - (len(series) - 1) / 2)
        draw_intervals(ax, y, numbers, k, name, explain=explain and k == 0)
    ax.set_yticks(rows, names, **LITERAL)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")
    ax.spines["left"].set_visible(False)


def draw_intervals(
    ax: Axes, y: Array, numbers: Matrix, k: int, name: str | None = None, *, explain: bool
) -> None:
    """The points and intervals of series k, on axes whose limits are already set."""
    (point, lower, upper), (left, right) = numbers.T, ax.get_xlim()
    colour, marker = series_style(k)
    ax.hlines(y, lower.clip(left, right), upper.clip(left, right), colour, linewidth=1.8)
    style: dict[str, Any] = {"color": colour, "linestyle": "", "markersize": 5}
    ax.plot(np.where(np.isfinite(point), point, np.nan), y, marker=marker, label=name, **style)
    for end, edge, arrow in ((-np.inf, left, "<"), (np.inf, right, ">")):
        beyond = y[(numbers == end).any(axis=1)]
        ax.plot(np.full(beyond.size, edge), beyond, marker=arrow, clip_on=not beyond.size, **style)
    for height, (value, low, high) in zip(y, numbers, strict=True) if explain else ():
        _explain(ax, height, value, low, high)


def series_style(k: int) -> tuple[Any, str]:
    """The colour and the marker of the likelihood, and then of each posterior."""
    if k == 0:
        return canvas.likelihood_colour(), "o"
    return canvas.posterior_colour(k - 1), canvas.posterior_marker(k - 1)


def _explain(ax: Axes, y: float, value: float, lower: float, upper: float) -> None:
    """Words for a row that has no ordinary point and interval."""
    left, right = ax.get_xlim()
    if np.isnan(value):
        text, x = "no estimate", (left + right) / 2
    elif np.isinf(value):
        text, x = ("+∞", right) if value > 0 else ("−∞", left)
    elif lower == upper or (np.isnan(lower + upper) and not np.isinf(lower)):
        text, x = "fixed" if lower == upper else "no interval", value
    else:
        return
    side = -1 if x > (left + right) / 2 else 1
    ground = {"facecolor": ax.get_facecolor(), "edgecolor": "none", "pad": 0.6}
    place: dict[str, Any] = {"ha": "left" if side > 0 else "right", "textcoords": "offset points"}
    size = 8 * canvas.text_scale()
    ax.annotate(text, (x, y), (7 * side, 0), size=size, bbox=ground, va="center", **place)


def span(numbers: Matrix) -> tuple[float, float]:
    finite = numbers[np.isfinite(numbers)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    width = high - low or abs(high) or 1.0
    before, after = (0.25 if (numbers == end).any() else 0.05 for end in (-np.inf, np.inf))
    return low - before * width, high + after * width


def shared_axes(series: Mapping[str, Matrix]) -> list[Indices]:
    """The rows in blocks, on whose axes every interval can be seen. Each keeps the rows' order."""
    numbers = np.hstack(list(series.values()))
    is_finite = np.isfinite(numbers)
    low, high = (
        numbers.min(1, initial=np.inf, where=is_finite),
        numbers.max(1, initial=-np.inf, where=is_finite),
    )
    # A single point, or nothing, can be seen on any axis.
    lengths = np.where(high > low, high - low, np.inf)
    blocks: list[list[int]] = []

    def fits(rows: list[int]) -> bool:
        return lengths[rows].min() >= _SMALLEST_SHARE * (high[rows].max() - low[rows].min())

    for k in range(len(numbers)):
        block = next((block for block in reversed(blocks) if fits([*block, k])), None)
        if block is None:
            blocks.append(block := [])
        block.append(k)
    return [np.array(block) for block in blocks]


def _in_standard_errors(forest: Forest, chosen: Selection) -> Forest:
    if lacking := [element.label for element in chosen.elements if not element.se > 0]:
        raise ModelError(
            f"scale='se' needs a standard error for every row, and {lacking[0]} has none. "
            "Leave it out with var_names=."
        )
    mle, se = chosen.mle[:, None], chosen.se[:, None]
    series = {name: (rows - mle) / se for name, rows in forest.series.items()}
    return replace(forest, series=series, axis_name="standard errors from the MLE")
