"""The data against the fit: fitted values and residuals."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from ppmle.arrays import Matrix, Seed, Vector
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import GUIDE, Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.observations import ObservedVariable, responses
from ppmle.display.sources import Source, results_of
from ppmle.errors import ModelError
from ppmle.inference.means.predictors import row_values
from ppmle.inference.prediction.scenario import Scenario
from ppmle.model.formula.formula import is_number

INCHES = (3.3, 2.8)
_MOST_DOTS = 2500  # Past this many points, cells shaded by their count take the place of dots.
_FEW_DOTS = 150  # Past this many, dots are smaller and are stored as pixels.
# Fitted means that differ by less than this share of their size differ only by rounding.
_ROUNDING = 1e-9
# A histogram spans the data and these quantiles of the fitted distribution.
_TAILS = (0.005, 0.995)
_JITTER = 0.2  # The residuals of a level are spread this far to each side of it.
_MOST_TICKS = 8
_BIN_LABEL = "mean of a bin ± 2 SE"
_CENSORED = {1: ("^", "censored: at least this"), -1: ("v", "censored: at most this")}


def plot_fitted(
    fit: Source,
    var_names: str | list[str] | None = None,
    *,
    random_seed: Seed = 0,
    col_wrap: int = 4,
    figure_kwargs: FigureKwargs = None,
) -> PlotCollection:
    """Plot the observations against their fitted means, with the means of bins of them.

    Categories are set against their fitted probabilities. Where all rows have the same fitted
    mean, or none exists, their histogram is set against the fitted distribution.

    Args:
        fit: A fit.
        var_names: The observed variables to show. By default, all.
        random_seed: Seeds the simulation of the fitted distribution.
        col_wrap: The most panels in a row.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` holds the observations that are drawn.
    """
    chosen = responses(results_of(fit).fit, var_names)
    canvas.check_count(len(chosen))
    panels = [fitted_panel(response, random_seed) for response in chosen]
    figure = canvas.grid(panels, col_wrap, figure_kwargs, INCHES)
    return canvas.collection(figure, _labelled(chosen, [each.observed for each in chosen]))


def plot_residuals(
    fit: Source,
    var_names: str | list[str] | None = None,
    *,
    against: Any = None,
    random_seed: Seed = 0,
    figure_kwargs: FigureKwargs = None,
) -> PlotCollection:
    """Plot quantile residuals against the fitted means, in row order, and against the normal.

    If the model is right, these residuals are standard normal whatever its distribution is.

    Args:
        fit: A fit.
        var_names: The observed variables to show, one to a row. By default, all.
        against: What to plot them against instead: a predictor's name, values for the rows, or a
            list of these.
        random_seed: Seeds the randomisation of the residuals of discrete or censored data.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` holds the residuals that are drawn.
    """
    chosen = responses(results_of(fit).fit, var_names)
    canvas.check_count(len(chosen))
    values = [response.residuals(random_seed) for response in chosen]
    panels_of = residual_panels if against is None else partial(_predictor_panels, against)
    rows = list(map(panels_of, chosen, values))
    canvas.check_count(max(map(len, rows)))
    width, gap = max(map(len, rows)), Panel(lambda ax: ax.set_axis_off(), "")
    panels = [panel for row in rows for panel in [gap] * (width - len(row)) + row]
    figure = canvas.grid(panels, width, figure_kwargs, INCHES)
    return canvas.collection(figure, _labelled(chosen, values))


def fitted_panel(response: ObservedVariable, seed: Seed) -> Panel:
    mean, label = response.mean, response.label
    if mean is not None and mean.ndim == 2 and _varies(mean[:, 0]):
        words = f"How often each category of {label} occurs, against its fitted probability."
        return Panel(partial(_calibration, response, mean), words)
    if mean is not None and mean.ndim == 1 and _varies(mean):
        words = f"The observations of {label} against their fitted means."
        return Panel(partial(_against_fitted, response, mean), words)
    if response.is_censored_by_outcome:
        raise ModelError(
            f"{label} is censored, and the model does not say how other data would be."
        )
    simulated = response.simulated(int(np.clip(20_000 // response.observed.size, 1, 2000)), seed)
    words = f"A histogram of {label} against its fitted distribution."
    return Panel(partial(_histogram, response, simulated.ravel()), words)


def residual_panels(response: ObservedVariable, values: Vector) -> list[Panel]:
    mean, label = response.mean, response.label
    against = {"fitted mean": mean} if mean is not None and mean.ndim == 1 and _varies(mean) else {}
    against["row"] = np.nonzero(np.atleast_1d(response.cells))[0].astype(float)
    draws = {
        f"the {name}": partial(_residuals_against, label, values, x[response.repeated_rows], name)
        for name, x in against.items()
    }
    draws["normal quantiles"] = partial(_normal_quantiles, label, values)
    words = f"The quantile residuals of {label} against"
    return [Panel(draw, f"{words} {name}.") for name, draw in draws.items()]


def _predictor_panels(against: Any, response: ObservedVariable, values: Vector) -> list[Panel]:
    # A list as long as the rows holds their values.
    is_several = isinstance(against, list | tuple) and len(against) != len(response.cells)
    scenario, panels = Scenario(response.fit, "A plot of residuals"), []
    rows = np.nonzero(np.atleast_1d(response.cells))[0][response.repeated_rows]
    cells = np.flatnonzero(response.cells)[response.repeated_rows]
    for given in against if is_several else [against]:
        x = row_values(scenario, response.name, given, "against")
        # A response with several columns may have been given a value for each of its cells.
        x = x.iloc[cells if x.size == response.cells.size else rows]
        words = f"The quantile residuals of {response.label} against {x.name}."
        panels.append(Panel(partial(_residuals_along, response.label, values, x), words))
    return panels


def _residuals_along(label: str, values: Vector, x: pd.Series, ax: Axes) -> None:
    from matplotlib import dates

    if x.dtype.kind == "M":
        _residuals_against(label, values, dates.date2num(x), str(x.name), ax)
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif is_number(x):
        _residuals_against(label, values, x.to_numpy(float, na_value=np.nan), str(x.name), ax)
    else:
        _residuals_by_level(label, values, x, str(x.name), ax)


def _residuals_by_level(label: str, values: Vector, x: Any, name: str, ax: Axes) -> None:
    codes, levels = pd.factorize(x, sort=True)
    places = np.where(codes < 0, np.nan, codes)
    jitter = np.random.default_rng(0).uniform(-_JITTER, _JITTER, codes.size)
    _points(ax, places + jitter, values, canvas.posterior_colour())
    each = pd.Series(values)[np.isfinite(values)].groupby(pd.Series(places))
    style: dict[str, Any] = {"color": canvas.likelihood_colour(), "ms": 4, "lw": 1.2, "zorder": 3}
    means = each.mean()
    ax.errorbar(means.index, means, 2 * each.sem(), fmt="D", label=_BIN_LABEL, **style)
    ticks = np.arange(len(levels))[:: -(-len(levels) // _MOST_TICKS)]
    ax.set_xticks(ticks, [canvas.wrapped(str(levels[k]), 12) for k in ticks], **canvas.LITERAL)
    ax.axhline(0, color=GUIDE, linewidth=1, zorder=2)
    canvas.name_panel(ax, label, name, "quantile residual")


def _labelled(chosen: list[ObservedVariable], values: list[Vector]) -> xr.Dataset:
    pairs = zip(chosen, values, strict=True)
    return xr.Dataset({each.label: (f"{each.label}_row", numbers) for each, numbers in pairs})


def _varies(values: Vector) -> bool:
    finite = values[np.isfinite(values)]
    return finite.size > 1 and np.ptp(finite) > _ROUNDING * np.abs(finite).max()


def _against_fitted(response: ObservedVariable, mean: Vector, ax: Axes) -> None:
    # The mean of censored values is not the mean that was fitted, so bins of them would mislead.
    is_censored = response.is_censored_by_outcome
    draw_observations(ax, mean, response.observed, response.censoring, canvas.posterior_colour())
    if not is_censored:
        _bin_means(ax, mean, response.observed, response.weights)
    middle = np.median(mean[np.isfinite(mean)])
    ax.axline((middle, middle), slope=1, color=GUIDE, linewidth=1, zorder=2)
    y = "observed or censored" if is_censored else "observed"
    canvas.name_panel(ax, response.label, "fitted mean", y)


def _calibration(response: ObservedVariable, probabilities: Matrix, ax: Axes) -> None:
    occurred = response.observed[:, None] == np.arange(probabilities.shape[1])
    weights = response.weights.repeat(probabilities.shape[1])
    _scatter(ax, probabilities.ravel(), 1.0 * occurred.ravel(), weights)
    ax.axline((0, 0), slope=1, color=GUIDE, linewidth=1, zorder=2)
    canvas.name_panel(ax, response.label, "fitted probability of a category", "whether it occurred")


def _residuals_against(label: str, values: Vector, x: Vector, name: str, ax: Axes) -> None:
    _scatter(ax, x, values, np.ones(x.size))
    ax.axhline(0, color=GUIDE, linewidth=1, zorder=2)
    if lost := int(np.isinf(values).sum()):
        canvas.corner_note(ax, f"{lost:,} infinite, not shown", "right")
    canvas.name_panel(ax, label, name, "quantile residual")


def draw_observations(
    ax: Axes, x: Vector, y: Vector, censoring: Vector, colour: Any, label: str | None = None
) -> None:
    """A censored value is an open triangle that points the way in which the true one lies."""
    _points(ax, x[censoring == 0], y[censoring == 0], colour, label)
    for side, (marker, words) in _CENSORED.items():
        if count := (chosen := censoring == side).sum():
            size, is_many = 5 if count < _FEW_DOTS else 3, count > _FEW_DOTS
            style: dict[str, Any] = {"mfc": "none", "mec": colour, "mew": 0.8, "alpha": 0.8}
            ax.plot(x[chosen], y[chosen], marker, ms=size, label=words, rasterized=is_many, **style)


def _scatter(ax: Axes, x: Vector, y: Vector, weights: Vector) -> None:
    _points(ax, x, y, canvas.posterior_colour())
    _bin_means(ax, x, y, weights)


def _points(ax: Axes, x: Vector, y: Vector, colour: Any, label: str | None = None) -> None:
    """Dots or shaded cells, never a sample of the points, so that no outlier is lost."""
    from matplotlib.colors import LinearSegmentedColormap, to_rgba

    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if x.size <= _MOST_DOTS:
        size, alpha = (4.5, 0.65) if x.size < _FEW_DOTS else (3, 0.35)
        dots: dict[str, Any] = {"ms": size, "mew": 0, "alpha": alpha, "label": label}
        ax.plot(x, y, "o", color=colour, rasterized=x.size > _FEW_DOTS, **dots)
    else:
        shades = LinearSegmentedColormap.from_list("", [to_rgba(colour, 0.25), to_rgba(colour)])
        style: dict[str, Any] = {"cmap": shades, "linewidths": 0, "rasterized": True}
        style["xscale"] = ax.get_xscale()
        ax.hexbin(x, y, gridsize=55, bins="log", mincnt=1, **style)


def _bin_means(ax: Axes, x: Vector, y: Vector, weights: Vector) -> None:
    finite = np.isfinite(x) & np.isfinite(y)
    x, y, weights = x[finite], y[finite], weights[finite]
    if (count := int(min(12, weights.sum() / 10, x.size / 3))) < 2:
        return
    shares = np.linspace(0, 1, count + 1)[1:-1]
    edges = np.quantile(x, shares, method="inverted_cdf", weights=weights)
    bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    total = np.bincount(bins, weights)
    across, mean = (np.bincount(bins, weights * values) / total for values in (x, y))
    variance = np.bincount(bins, weights * (y - mean[bins]) ** 2) / np.maximum(total - 1, 1)
    style: dict[str, Any] = {"color": canvas.likelihood_colour(), "ms": 4, "lw": 1.2, "zorder": 3}
    ax.errorbar(across, mean, 2 * np.sqrt(variance / total), fmt="D", label=_BIN_LABEL, **style)


def _normal_quantiles(label: str, values: Vector, ax: Axes) -> None:
    ordered = np.sort(values[~np.isnan(values)])
    n = ordered.size
    # All of both tails, and enough of the middle for a line.
    tail = np.arange(min(n, 100))
    middle = stats.norm.cdf(np.linspace(-4, 4, 300)) * (n - 1)
    ranks = np.unique(np.concatenate([tail, n - 1 - tail, middle.astype(int)])) if n else tail
    # Blom's plotting positions, and the exact band of each order statistic.
    expected = stats.norm.ppf((ranks + 0.625) / (n + 0.25))
    band = stats.norm.ppf(stats.beta.ppf([[0.025], [0.975]], ranks + 1, n - ranks))
    style: dict[str, Any] = {"color": GUIDE, "alpha": 0.25, "linewidth": 0}
    ax.fill_between(expected, *band, label="95% band for each point", **style)
    ax.plot(expected, expected, color=GUIDE, linewidth=1)
    colour = canvas.posterior_colour()
    ax.plot(expected, ordered[ranks], "o", color=colour, ms=3.2, mew=0, rasterized=n > _FEW_DOTS)
    canvas.name_panel(ax, label, "normal quantile", "quantile residual")


def _histogram(response: ObservedVariable, simulated: Vector, ax: Axes) -> None:
    observed = response.observed
    ends = [observed.min(), observed.max(), *np.nanquantile(simulated, _TAILS)]
    low, high = min(ends), max(ends)
    count = int(np.clip(2 * np.sqrt(observed.size), 8, 50))
    edges = np.histogram_bin_edges([low, high], count)
    # Whole numbers get bins of a whole width, which are centred on them.
    if (high - low > 8 and (observed % 1 == 0).all()) or (simulated % 1 == 0).all():
        width = np.ceil((high - low + 1) / max(count, 15))
        edges = np.floor(low) - 0.5 + width * np.arange((high - low + 1) // width + 2)
    seen = np.histogram(observed, edges, weights=response.weights)[0]
    expected = np.histogram(simulated, edges)[0] * response.weights.sum() / simulated.size
    ax.stairs(seen, edges, fill=True, color=canvas.posterior_colour(), alpha=0.35, label="observed")
    colour = canvas.likelihood_colour()
    ax.stairs(expected, edges, color=colour, linewidth=1.8, label="fitted distribution")
    canvas.name_panel(ax, response.label, "value", "count")
