"""How far the effects of groups, and vectors of coefficients, were shrunk."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.display.groups import GroupEffects, group_effects
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import GUIDE, Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.forest import draw_rows, series_style
from ppmle.display.sources import Results, Source, results_of
from ppmle.errors import ModelError
from ppmle.inference.intervals.kinds import WALD
from ppmle.model.labels import keys_of
from ppmle.model.var_names import chosen_names
from ppmle.text.numbers import percent

type Series = Mapping[str, Matrix]

VECTOR_INCHES = (4.4, 3.6)
_MOST_NAMED = 40  # With more groups than this, the axis shows their ranks and not their names.
_MOST_DRAWN = 400  # With more than this, only so many are drawn, at evenly spaced ranks.
_MOST_BARS = 100  # The intervals of more coefficients than this would hide their points.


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
    """Plot how far the effects of groups, and vectors of coefficients, were shrunk.

    Each group's own effect is drawn, such as ``mu + tau * z``: its conditional mode, beside its
    posterior if there is one. The grey line is the mean of the modes. With a posterior, each vector
    of coefficients is drawn against its unpooled MLE, and the grey line is that of no shrinkage.

    Args:
        fit: A fit that integrated something out, or the result of ``compare_posterior``.
        idata: A posterior, a dict of them, or a comparison that is already made.
        var_names: Which of ``fit.latent`` and of the comparison's ``vectors`` to show. By default,
            all the vectors and each group's own effects.
        ci_prob: The level of all intervals: 0.95, or that of the comparison.
        sort: Whether to order the groups by their modes. Pass False for a series in time.
        col_wrap: The most panels in a row.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` is ``fit.latent``.
    """
    results = results_of(fit, idata, ci_prob, ci_kind=WALD.name)
    latents, vectors = list(map(str, results.fit.latent)), vector_names(results)
    if not (latents or vectors):
        raise ModelError(
            "This fit integrated nothing out, so it has no group effects, and "
            + ("no vector of coefficients." if results.first else "no posterior was given.")
        )
    names = None
    if var_names is not None:
        unknown = (
            "var_names: {key} was not integrated out, and is no vector of coefficients. {hint}"
        )
        names = chosen_names(keys_of(var_names), list(dict.fromkeys(latents + vectors)), unknown)
        vectors = [name for name in names if name in vectors]
        names = [name for name in names if name not in vectors]
    effects = [each for each in group_effects(results, names) if each.variable not in vectors]
    canvas.check_count(len(vectors) + len(effects))
    panels = [vector_panel(results, name) for name in vectors]
    panels += [effects_panel(each, _series(results, each), sort) for each in effects]
    inches = np.max([VECTOR_INCHES] * bool(vectors) + [inches_for(effects)], axis=0).tolist()
    figure = canvas.grid(panels, col_wrap, figure_kwargs, inches, enlarge=False)
    return canvas.collection(figure, results.fit.latent)


def vector_names(results: Results) -> list[str]:
    return list(
        dict.fromkeys(name for each in results.comparisons.values() for name in each.vectors)
    )


def vector_panel(results: Results, name: str) -> Panel:
    """The coefficients' posteriors against their MLEs, or by rank if there are none."""
    tables = {
        results.series_name(key): each.vectors[name].table
        for key, each in results.comparisons.items()
        if name in each.vectors
    }
    series = {
        key: t[["median", "post_lower", "post_upper"]].to_numpy(float) for key, t in tables.items()
    }
    first = next(iter(tables.values()))
    mle = first["mle"].to_numpy(float)
    if not np.isfinite(mle).any():
        words = f"The posteriors of the {mle.size:,} coefficients of {name}, which have no MLE."
        return Panel(partial(_draw_ranked, name, series, 0.0, is_sorted=True, first_style=1), words)
    words = f"The posterior medians of the {mle.size:,} coefficients of {name} against their MLEs."
    return Panel(partial(_draw_vector, name, mle, series), words)


def effects_panel(effects: GroupEffects, series: Series, sort: bool = True) -> Panel:
    """``series`` holds the modes and then the posteriors, by their names in the legend."""
    beside = ", beside their posterior medians" if len(series) > 1 else ""
    words = f"The conditional modes of {len(effects.groups):,} effects of {effects.label}{beside}."
    return Panel(partial(_draw_effects, effects, series, sort), words)


def inches_for(effects: Sequence[GroupEffects]) -> tuple[float, float]:
    heights = (0.7 + len(_names(e)) * (0.18 + 0.08 * len(e.posteriors)) for e in effects)
    longest = max((len(name) for e in effects for name in _names(e)), default=0)
    return 4.0 + 0.07 * longest, max(2.8, *heights, 0)


def _series(results: Results, effects: GroupEffects) -> Series:
    posteriors = {results.series_name(name): rows for name, rows in effects.posteriors.items()}
    return {f"conditional mode, {percent(results.ci_prob)}": effects.modes, **posteriors}


def _names(effects: GroupEffects) -> list[str]:
    is_named = len(effects.groups) <= _MOST_NAMED
    return [canvas.wrapped(group, 26, 1) for group in effects.groups] if is_named else []


def _order(series: Series, is_sorted: bool) -> Indices:
    points = [rows[:, 0] for rows in series.values()]
    return np.lexsort(points[::-1]) if is_sorted else np.arange(points[0].size)


def _draw_effects(effects: GroupEffects, series: Series, is_sorted: bool, ax: Axes) -> None:
    centre = float(effects.modes[:, 0].mean())
    if not (names := _names(effects)):
        _draw_ranked(effects.label, series, centre, ax, is_sorted=is_sorted)
        return
    order = _order(series, is_sorted)[:: -1 if is_sorted else 1]
    ordered = {name: rows[order] for name, rows in series.items()}
    draw_rows(ax, [names[k] for k in order], ordered, centre, explain=False)
    canvas.name_panel(ax, effects.label, title_width=40)


def _draw_ranked(
    label: str, series: Series, centre: float, ax: Axes, *, is_sorted: bool, first_style: int = 0
) -> None:
    order = _order(series, is_sorted)
    ranks = np.unique(np.linspace(0, order.size - 1, _MOST_DRAWN).round().astype(int))
    for k, (name, rows) in enumerate(series.items(), first_style):
        point, lower, upper = rows[order[ranks]].T
        colour, marker = series_style(k)
        ax.fill_between(ranks, lower, upper, step="mid", color=colour, alpha=0.2, linewidth=0)
        ax.plot(ranks, point, marker, color=colour, markersize=2.5, mew=0, label=name)
    ax.axhline(centre, color=GUIDE, linewidth=0.8, zorder=1)
    sample = f" ({ranks.size} of {order.size:,})" if ranks.size < order.size else ""
    canvas.name_panel(ax, label, ("rank of the estimate" if is_sorted else "position") + sample)


def _draw_vector(name: str, mle: Vector, series: Series, ax: Axes) -> None:
    known = np.isfinite(mle)
    for k, (label, rows) in enumerate(series.items(), 1):
        (median, lower, upper), (colour, marker) = rows[known].T, series_style(k)
        if known.sum() * len(series) <= _MOST_BARS:
            ax.vlines(mle[known], lower, upper, colour, alpha=0.35, linewidth=1)
        ax.plot(mle[known], median, marker, color=colour, markersize=3.5, mew=0, label=label)
    ends = [mle[known].min(), mle[known].max()]
    ax.plot(ends, ends, color=GUIDE, linewidth=1, zorder=1, label="no shrinkage")
    if lost := int((~known).sum()):
        canvas.corner_note(ax, f"{lost:,} with no finite MLE, not shown", "left")
    canvas.name_panel(ax, name, "maximum likelihood, with no pooling", "posterior")
