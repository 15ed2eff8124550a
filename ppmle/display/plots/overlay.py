"""The prior, the profile likelihood and the posterior of each element, on one pair of axes."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from ppmle.arrays import Vector
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.curve import ProfileCurve
from ppmle.display.plots.likelihood import curve_style, note_missing_maximum, profile_panels
from ppmle.display.sources import Results, Source, median_and_interval, results_of
from ppmle.fitting.quantities.selection import Filter, VarNames, select
from ppmle.inference.intervals.kinds import WALD
from ppmle.posterior.priors.densities import prior_density
from ppmle.text.numbers import estimate, with_error

type ByName = Mapping[str, Vector]

# A heavy tail's last few draws would otherwise take most of the panel.
_TAILS = (0.003, 0.997)
_LINES = ("-", "--", "-.")


def plot_overlay(
    fit: Source,
    idata: Any = None,
    *,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    points: int = 15,
    col_wrap: int = 4,
    figure_kwargs: FigureKwargs = None,
    progressbar: bool = True,
) -> PlotCollection:
    """Plot the prior, the profile likelihood and the posterior of each element together.

    The likelihood is scaled to an area of 1, like the two densities; or, if it has no finite
    area, to the posterior's height. The bars below show the estimates and their intervals.

    Args:
        fit: A fit, or the result of ``compare_posterior``.
        idata: A posterior, a dict of them, or a comparison that is already made.
        var_names: The parameters, Deterministics or labels to show. By default, all parameters.
        filter_vars: ``"like"`` or ``"regex"``, to match names as ArviZ does.
        coords: The coordinates to keep.
        ci_prob: The level of all intervals: 0.95, or that of the comparison.
        points: How many values to profile at first. More are added where the curve is steep.
        col_wrap: The most panels in a row.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.
        progressbar: Whether long work shows its progress.

    Returns:
        The figure, with axes by variable and coords, so that ``az.add_lines`` can draw on it.
    """
    selection = {"var_names": var_names, "filter_vars": filter_vars, "coords": coords}
    results = results_of(
        fit, idata, ci_prob, ci_kind=WALD.name, progressbar=progressbar, **selection
    )
    chosen = select(results.fit, var_names, filter_vars=filter_vars, coords=coords)
    makers = [partial(overlay_panel, results)]
    panels = profile_panels(chosen, makers, points, results.ci_prob, progressbar)
    data = chosen.layout.dataset(chosen.mle)
    return canvas.collection(canvas.grid(panels, col_wrap, figure_kwargs), data, chosen.layout)


def overlay_panel(results: Results, curve: ProfileCurve) -> Panel:
    element = curve.element
    draws = {name: values for name, [values] in results.draws([element]).items()}
    low, high = draws_span(draws.values(), curve.values)
    curve = curve.extended_to(low, high, curve.is_open)
    grid = np.linspace(low, high, 150).clip(*element.bounds)
    grid = np.unique(np.round(grid)) if curve.is_discrete else grid
    # A prior can be so much narrower than the likelihood that an even grid would miss it.
    for values in [] if curve.is_discrete else draws.values():
        grid = np.union1d(grid, np.quantile(values, np.linspace(*_TAILS, 50)))
    sources: Mapping[str, Any] = results.comparisons or {"posterior": results.fit}
    priors = {
        name.replace("posterior", "prior", 1): prior_density(source, element.label, grid)
        for name, source in sources.items()
        if element.is_parameter
    }
    words = f"{element.label}: the MLE is {with_error(element.mle, element.se)}"
    words += "".join(
        f"; the {name} median is {estimate(np.median(values), values.std())}"
        for name, values in draws.items()
    )
    return Panel(partial(_draw, curve, draws, grid, priors, results.ci_prob), words + ".")


def draws_span(draws: Iterable[Vector], values: Vector) -> tuple[float, float]:
    """A range that holds these values and nearly all the draws."""
    ends = np.concatenate([values, *(np.quantile(each, _TAILS) for each in draws)])
    return ends.min(), ends.max()


def _draw(
    curve: ProfileCurve, draws: ByName, grid: Vector, priors: ByName, ci_prob: float, ax: Axes
) -> None:
    densities = {name: _density(curve, values) for name, values in draws.items()}
    peak = max((density.max() for _, density in densities.values()), default=0.0)
    x, likelihood = _likelihood(curve, peak)
    top = max(peak, np.nanmax(likelihood))
    for k, (name, prior) in enumerate(priors.items()):
        if np.isfinite(prior).any():
            is_alone = len(priors) == 1
            colour = canvas.text_colour() if is_alone else canvas.posterior_colour(k)
            ax.plot(grid, prior, color=colour, linestyle=":", linewidth=1.4, label=name)
            # A prior with a pole must not flatten the rest.
            top = max(top, min(prior[np.isfinite(prior)].max(), 2 * top))
    ax.plot(x, likelihood, **curve_style(curve), zorder=3)
    for k, (name, (values, density)) in enumerate(densities.items()):
        colour, line = canvas.posterior_colour(k), _LINES[k % len(_LINES)]
        step: Literal["mid"] | None = "mid" if curve.is_discrete else None
        ax.fill_between(values, density, step=step, color=colour, alpha=0.25, lw=0, label=name)
        drawstyle = "steps-mid" if step else None
        ax.plot(values, density, color=colour, lw=1.2, ls=line, drawstyle=drawstyle)
    _intervals(ax, curve, draws.values(), ci_prob, 0.075 * top)
    margin = 0.03 * np.ptp(grid)
    ax.set_xlim(grid[0] - margin, grid[-1] + margin)
    ax.set(ylim=(-0.075 * top * (len(draws) + 1.8), 1.14 * top), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.locator_params("x", integer=curve.is_discrete)
    note_missing_maximum(ax, curve.element)
    canvas.name_panel(ax, curve.element.label)


def _likelihood(curve: ProfileCurve, peak: float) -> tuple[Vector, Vector]:
    """Scaled to an area of 1; or, if its area is infinite, to below the posterior's ``peak``."""
    x, deviance = curve.smooth()
    likelihood = np.exp(-deviance / 2)
    if peak and any(curve.is_open):
        return x, 0.7 * peak * likelihood
    widths = np.gradient(x) if curve.is_discrete else np.convolve(np.diff(x), [0.5, 0.5])
    return x, likelihood / np.nansum(likelihood * widths)


def _density(curve: ProfileCurve, values: Vector) -> tuple[Vector, Vector]:
    """A grid and the density of the draws on it, without their far outliers."""
    from arviz_stats.base import array_stats

    low, high = np.quantile(values, _TAILS)
    reach = (high - low) / 4
    kept = values[(low - reach <= values) & (values <= high + reach)]
    if curve.is_discrete:
        counts = np.pad(np.bincount((kept - kept.min()).astype(int)), 1)
        return kept.min() - 1 + np.arange(counts.size), counts / values.size
    if low == high:
        return np.array([low, high]), np.zeros(2)
    # Reflection at the ends is right at a bound, and makes a false shoulder elsewhere.
    lower, upper = curve.element.bounds
    is_bounded = bool(lower > kept.min() - reach or upper < kept.max() + reach)
    options = {"grid_len": 256, "bound_correction": is_bounded, "extend": False}
    grid, density, _ = array_stats.kde((kept - low) / (high - low), **options)
    return low + grid * (high - low), density / (high - low) * kept.size / values.size


def _intervals(
    ax: Axes, curve: ProfileCurve, draws: Iterable[Vector], ci_prob: float, gap: float
) -> None:
    cutoff, colour = curve.cutoff(ci_prob), canvas.likelihood_colour()
    for ends in curve.intervals(cutoff):
        ax.plot(ends, [-gap] * 2, color=colour, linewidth=1.6)
    for end, is_open, arrow in zip(curve.finite[0][[0, -1]], curve.is_open, "<>", strict=True):
        if is_open and curve.at(end) <= cutoff:
            ax.plot(end, -gap, arrow, color=colour, markersize=5)
    ax.plot(curve.element.mle, -gap, "o", color=colour, markersize=4.5)
    for k, values in enumerate(draws):
        y, colour = -gap * (k + 2), canvas.posterior_colour(k)
        median, *limits = median_and_interval(values, ci_prob)
        ax.plot(limits, [y, y], color=colour, linewidth=1.6)
        ax.plot(median, y, canvas.posterior_marker(k), color=colour, markersize=4)
