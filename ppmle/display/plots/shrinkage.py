"""Each group's effect: its conditional mode beside its posterior."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmle.arrays import Indices, Matrix, positions
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import GUIDE, Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.forest import draw_rows, series_style
from ppmle.display.sources import Results, Source, results_of
from ppmle.errors import ModelError
from ppmle.fitting.quantities.latents import latent_summary
from ppmle.inference.intervals.kinds import WALD
from ppmle.model.labels import keys_of
from ppmle.model.layout import Field, Layout
from ppmle.model.var_names import chosen_names
from ppmle.text.numbers import percent

_MOST_NAMED = 40  # With more groups than this, the axis shows their ranks and not their names.
_MOST_DRAWN = 400  # With more than this, only so many are drawn, at evenly spaced ranks.
# An axis of at most this length holds kinds of effect, such as an intercept and a slope.
_MOST_COMPONENTS = 4


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """Each series has a row of estimate, lower and upper limit for each group; modes first."""

    label: str
    groups: Sequence[str]
    series: Mapping[str, Matrix]
    is_sorted: bool

    @property
    def panel(self) -> Panel:
        beside = ", beside their posterior means" if len(self.series) > 1 else ""
        words = f"The conditional modes of {len(self.groups):,} effects of {self.label}{beside}."
        return Panel(self._draw, words)

    @property
    def names(self) -> list[str]:
        is_named = len(self.groups) <= _MOST_NAMED
        return [canvas.wrapped(group, 26, 1) for group in self.groups] if is_named else []

    def _draw(self, ax: Axes) -> None:
        points = [rows[:, 0] for rows in self.series.values()]
        order = np.lexsort(points[::-1]) if self.is_sorted else np.arange(len(self.groups))
        centre = float(points[0].mean())
        if names := self.names:
            order = order[::-1] if self.is_sorted else order
            series = {name: rows[order] for name, rows in self.series.items()}
            draw_rows(ax, [names[k] for k in order], series, centre, explain=False)
            canvas.name_panel(ax, self.label)
        else:
            self._draw_many(ax, order, centre)

    def _draw_many(self, ax: Axes, order: Indices, centre: float) -> None:
        ranks = np.unique(np.linspace(0, order.size - 1, _MOST_DRAWN).round().astype(int))
        for k, (name, rows) in enumerate(self.series.items()):
            point, lower, upper = rows[order[ranks]].T
            colour, marker = series_style(k)
            ax.fill_between(ranks, lower, upper, step="mid", color=colour, alpha=0.2, linewidth=0)
            ax.plot(ranks, point, marker, color=colour, markersize=2.5, mew=0, label=name)
        ax.axhline(centre, color=GUIDE, linewidth=0.8, zorder=1)
        sample = f" ({ranks.size} of {order.size:,})" if ranks.size < order.size else ""
        x = "rank of the mode" if self.is_sorted else "position"
        canvas.name_panel(ax, self.label, x + sample)


def plot_shrinkage(
    fit: Source,
    idata: Any = None,
    *,
    var_names: str | list[str] | None = None,
    ci_prob: float | None = None,
    sort: bool = True,
    col_wrap: int = 3,
    figure_kwargs: FigureKwargs = None,
) -> PlotCollection:
    """Plot the conditional mode of each group's effect, beside its posterior if there is one.

    The grey line is the mean of the modes. The nearer a set of points is to it, the more that
    analysis has shrunk the groups together.

    Args:
        fit: A fit that integrated something out, or the result of ``compare_posterior``.
        idata: A posterior, a dict of them, or a comparison that is already made.
        var_names: Which of ``fit.latent`` to show. By default, all.
        ci_prob: The level of all intervals: 0.95, or that of the comparison.
        sort: Whether to order the groups by their modes. Pass False for a series in time.
        col_wrap: The most panels in a row.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` is ``fit.latent``.
    """
    results = results_of(fit, idata, ci_prob, ci_kind=WALD.name)
    effects = effects_of(results, var_names, sort)
    canvas.check_count(len(effects))
    panels = [each.panel for each in effects]
    figure = canvas.grid(panels, col_wrap, figure_kwargs, inches_for(effects), enlarge=False)
    return canvas.collection(figure, results.fit.latent)


def inches_for(effects: Sequence[GroupEffects]) -> tuple[float, float]:
    height = max(0.7 + len(e.names) * (0.1 + 0.08 * len(e.series)) for e in effects)
    longest = max((len(name) for e in effects for name in e.names), default=0)
    return 4.0 + 0.07 * longest, max(height, 2.8)


def effects_of(
    results: Results, var_names: str | list[str] | None = None, sort: bool = True
) -> list[GroupEffects]:
    latent = results.fit.latent
    if not latent:
        raise ModelError("This fit integrated nothing out, so it has no group effects.")
    unknown = "var_names: {key} was not integrated out. {hint}"
    names = chosen_names(keys_of(var_names), list(map(str, latent)), unknown)
    layout, found = Layout.of_dataset(latent), []
    modes = latent_summary(results.fit, ci_prob=results.ci_prob)[["mode", "lower", "upper"]]
    for name in names:
        series = _series(results, name, modes.to_numpy()[layout.slices[name]])
        for label, groups, at in _components(layout[name]):
            own = {key: rows[at] for key, rows in series.items()}
            found.append(GroupEffects(label, groups, own, sort))
    return found


def _series(results: Results, variable: str, modes: Matrix) -> dict[str, Matrix]:
    series = {f"conditional mode, {percent(results.ci_prob)}": modes}
    for name, comparison in results.comparisons.items():
        groups = comparison.groups
        if len(groups) and len(rows := groups[groups["variable"] == variable]) == len(modes):
            columns = ["mean", "post_lower", "post_upper"]
            series[results.series_name(name)] = rows[columns].to_numpy(float)
    return series


def _components(field: Field) -> Iterator[tuple[str, list[str], Indices]]:
    """Intercepts and slopes are of different sizes, so each gets its own panel."""
    cells = positions(field.shape)
    if cells.ndim == 2 and min(cells.shape) <= _MOST_COMPONENTS:
        short = int(cells.shape[1] <= cells.shape[0])
        groups = list(map(str, field.coords[1 - short]))
        for k, component in enumerate(field.coords[short]):
            yield f"{field.name}[{component}]", groups, np.moveaxis(cells, short, 0)[k]
    else:
        yield field.name, [label[len(field.name) + 1 : -1] for label in field.labels], cells.ravel()
