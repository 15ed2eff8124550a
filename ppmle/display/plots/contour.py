"""The joint likelihood region of two elements, over their posterior draws."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from ppmle.arguments import checked_count, critical_z
from ppmle.arrays import Vector
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.likelihood import QUADRATIC
from ppmle.display.plots.overlay import draws_span
from ppmle.display.plots.region import Mesh, region_of
from ppmle.display.sources import Results, Source, results_of
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, Selection, VarNames, select
from ppmle.inference.intervals.kinds import WALD
from ppmle.text.numbers import percent
from ppmle.text.wording import listing

INCHES = (4.0, 3.3)
_MOST_DRAWS = 2000
# Far above any contour. Matplotlib would leave a gap beside an infinite deviance.
_LARGEST_DEVIANCE = 1e3


def plot_contour(
    fit: Source,
    idata: Any = None,
    *,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    levels: Sequence[float] = (0.5, 0.8, 0.95),
    points: int = 15,
    figure_kwargs: FigureKwargs = None,
    progressbar: bool = True,
) -> PlotCollection:
    """Plot the joint likelihood regions of two elements, over any posterior draws.

    The other parameters are maximised over. The dashed ellipse is the quadratic approximation
    of the outermost region.

    Args:
        fit: A fit, or the result of ``compare_posterior``.
        idata: A posterior, a dict of them, or a comparison that is already made.
        var_names: The two elements, across and up. Not needed if the fit has only two.
        filter_vars: ``"like"`` or ``"regex"``, to match names as ArviZ does.
        coords: The coordinates to keep.
        levels: The confidence level of each contour.
        points: How many slices to take across the region. Each costs about 20 refits.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.
        progressbar: Whether long work shows its progress.

    Returns:
        The figure. Its ``data`` holds the ``deviance`` on the mesh that is contoured.
    """
    if not len(levels := np.unique(levels).tolist()):
        raise ModelError("levels needs at least one probability, such as 0.95.")
    checked_count("points", points, least=4)
    for level in levels:
        critical_z(level)  # Refuses a level that is no probability.
    selection = {"var_names": var_names, "filter_vars": filter_vars, "coords": coords}
    results = results_of(fit, idata, None, ci_kind=WALD.name, progressbar=progressbar, **selection)
    pair = select(results.fit, var_names, filter_vars=filter_vars, coords=coords).elements
    if len(pair) != 2:
        raise ModelError(
            f"A contour plot takes two elements, not {listing(e.label for e in pair)}. "
            "Name them with var_names=."
        )
    if isinstance(var_names, list | tuple) and list(var_names) == [e.label for e in pair][::-1]:
        pair.reverse()
    panel, mesh = contour_panel(results, Selection(results.fit, pair), levels, points, progressbar)
    nodes = zip((pair[0].label, pair[1].label, "deviance"), mesh, strict=True)
    region = xr.Dataset({name: (("across", "up"), values) for name, values in nodes})
    return canvas.collection(canvas.grid([panel], 1, figure_kwargs, INCHES), region)


def contour_panel(
    results: Results, pair: Selection, levels: Sequence[float], points: int, progressbar: bool
) -> tuple[Panel, Mesh]:
    draws, span = results.draws(pair.elements), 1 - (1 - max(levels)) / 4
    by_element = [[both[k] for both in draws.values()] for k in range(2)]
    extra = [np.array(draws_span(each, np.empty(0)) if each else []) for each in by_element]
    mesh = region_of(pair, extra, span, points, progressbar)
    words = f"Contours of the joint likelihood of {listing(pair.labels)}"
    draw = partial(_draw, pair=pair, mesh=mesh, levels=levels, draws=draws)
    return Panel(draw, words + (", over the posterior draws." if draws else ".")), mesh


def _draw(
    ax: Axes, pair: Selection, mesh: Mesh, levels: Sequence[float], draws: dict[str, list[Vector]]
) -> None:
    x, y, deviance = mesh
    cuts = stats.chi2.ppf(levels, 2)
    for k, (name, (across, up)) in enumerate(draws.items()):
        colour, step = canvas.posterior_colour(k), -(-across.size // _MOST_DRAWS)
        style: dict[str, Any] = {"color": colour, "marker": canvas.posterior_marker(k), "ls": ""}
        thinned = across[::step], up[::step]
        ax.plot(*thinned, ms=2, mew=0, alpha=0.3, rasterized=True, zorder=1, **style)
        ax.plot([], [], markersize=4, alpha=0.7, label=f"{name} draws", **style)
    widths, colour = np.linspace(2.0, 0.9, cuts.size)[::-1], canvas.likelihood_colour()
    capped = np.minimum(deviance, _LARGEST_DEVIANCE)
    ax.contour(x, y, capped, cuts, colors=colour, linewidths=widths, zorder=3)
    ax.plot([], [], color=colour, label=f"likelihood: {', '.join(map(percent, levels))}")
    if np.isfinite(pair.mle).all():
        ax.plot(*pair.mle, "o", color=colour, markersize=5, label="MLE", zorder=4)
    for k, (values, limits) in enumerate([(x, "xlim"), (y, "ylim")]):
        low, high = draws_span((both[k] for both in draws.values()), values.ravel())
        ax.set(**{limits: (low - 0.02 * (high - low), high + 0.02 * (high - low))})
    if (pair.se > 0).all():
        angle = np.linspace(0, 2 * np.pi, 120)
        circle = np.sqrt(cuts[-1]) * np.array([np.cos(angle), np.sin(angle)])
        cholesky = np.linalg.qr(pair.cov_factor.T, mode="r").T
        ellipse = pair.mle[:, None] + cholesky @ circle
        label = f"{QUADRATIC}, {percent(max(levels))}"
        ax.plot(*ellipse, "--", color=canvas.text_colour(), linewidth=1, label=label)
    canvas.name_panel(ax, x=pair.labels[0], y=pair.labels[1])
