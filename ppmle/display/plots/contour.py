"""The joint likelihood region of two elements, over their posterior draws."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats
from scipy.interpolate import RectBivariateSpline

from ppmle.arguments import checked_count, critical_z
from ppmle.arrays import Matrix, Vector
from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.curve import ProfileCurve, is_discrete, required_curve
from ppmle.display.plots.likelihood import QUADRATIC
from ppmle.display.plots.overlay import draws_span
from ppmle.display.sources import Results, Source, results_of
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, Selection, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.curves import region_dataset
from ppmle.inference.intervals.kinds import WALD
from ppmle.problem.functions.quantity import Quantity
from ppmle.progress import progress
from ppmle.text.numbers import percent
from ppmle.text.wording import listing

INCHES = (4.0, 3.3)
_MOST_DRAWS = 2000
# Far above any contour. Matplotlib would leave a gap beside an infinite deviance.
_LARGEST_DEVIANCE = 1e3
# The first element, the second and the deviance at each node.
type Mesh = tuple[Matrix, Matrix, Matrix]

_LARGEST_INTERPOLATED_DEVIANCE = 300  # A cubic through nodes this far apart would ring.
# Two elements with a correlation above this are one but for rounding, and have no ridge to follow.
_PERFECT_CORRELATION = 1 - 1e-12
# Where the signed root rises by less than this between points, the profile is flat.
_FLAT_ROOT_STEP = 1e-4
_HUGE_DEVIANCE = 1e30  # Stands for an impossible point, so that differences stay finite.
_PROBES = 7  # How many points of a slice are tried at a time, in the search for its range.
_FINE_POINTS = 160  # The nodes along each side of the interpolated mesh.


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


def region_of(
    pair: Selection, extra: Sequence[Vector], ci_prob: float, points: int, progressbar: bool
) -> Mesh:
    """A mesh that holds the region of this level.

    An element with no standard error may have an endless region. Its side of the mesh then spans
    its profile and its ``extra`` values.
    """
    if (pair.se > 0).all():
        correlation = np.dot(*pair.cov_factor) / pair.se.prod()
        if abs(correlation) < _PERFECT_CORRELATION:
            return _interpolated(_along_ridge(pair, correlation, ci_prob, points, progressbar))
    values = {
        element.label: _axis_values(pair.fit, element, own, points)
        for element, own in zip(pair, extra, strict=True)
        if np.isnan(element.se)
    }
    deviance = region_dataset(pair, values, points, ci_prob, progressbar)["deviance"]
    x, y = np.meshgrid(*(deviance[dim].to_numpy() for dim in deviance.dims), indexing="ij")
    mesh = x, y, deviance.to_numpy()
    return mesh if any(is_discrete(pair.fit, element) for element in pair) else _interpolated(mesh)


def _axis_values(fit: Fit, element: Quantity, extra: Vector, points: int) -> Vector:
    curve = required_curve(fit, element, 7)
    ends = np.concatenate([curve.values, extra])
    grid = np.linspace(ends.min(), ends.max(), points).clip(*element.bounds)
    return np.unique(np.round(grid) if curve.is_discrete else grid)


def _along_ridge(
    pair: Selection, correlation: float, ci_prob: float, points: int, show: bool
) -> Mesh:
    """A mesh of slices that each just cross the region, as a grid would miss a thin region."""
    first, second = pair
    cut = stats.chi2.ppf(ci_prob, 2)
    curve = required_curve(pair.fit, first, 9, stats.chi2.cdf(cut, 1))
    x = _slice_positions(curve, np.sqrt(cut), points)

    def deviance(at: float, y: Vector) -> Vector:
        return region_dataset(pair, [[at], y])["deviance"].to_numpy()[0]

    half = second.se * np.sqrt(cut * (1 - correlation**2))
    ranges = {first.mle: second.mle + np.array([-half, half])}
    y, found = np.empty((2, points, min(points, 11)))
    with progress("Profiling", points, show=show) as advance:
        # Outward from the MLE, guessing each slice's range from those of the nearest two.
        for k in np.argsort(np.abs(x - first.mle)):
            near, *others = sorted(ranges, key=lambda done: abs(done - x[k]))
            slope = correlation * second.se / first.se
            if others and abs(near - others[0]) > np.diff(x).min() / 3:
                slope = (ranges[near] - ranges[others[0]]).mean() / (near - others[0])
            guess = ranges[near] + slope * (x[k] - near)
            ranges[x[k]] = _slice_range(partial(deviance, x[k]), guess, second.bounds, cut)
            y[k] = np.linspace(ranges[x[k]][0], ranges[x[k]][1], y.shape[1])
            found[k] = deviance(x[k], y[k])
            advance("")
    return np.broadcast_to(x[:, None], y.shape), y, found


def _slice_positions(curve: ProfileCurve, z: float, points: int) -> Vector:
    """Values that are evenly spaced in the signed root, and so are closer on a steep side."""
    values, deviance = curve.smooth()
    signed_root = np.sign(values - curve.element.mle) * np.sqrt(deviance)
    if not (np.diff(signed_root) > _FLAT_ROOT_STEP).all():
        return np.linspace(values[0], values[-1], points)
    even = np.linspace(max(signed_root[0], -z), min(signed_root[-1], z), points)
    return np.interp(even, signed_root, values)


def _slice_range(
    deviance: Callable[[Vector], Vector], guess: Vector, bounds: tuple[float, float], cut: float
) -> Vector:
    """The range in which a slice stays within ``cut`` of its own lowest deviance."""
    (lower, upper), width = bounds, float(np.ptp(guess))
    low = max(min(guess[0], upper - width) - width / 5, lower)
    high = min(max(guess[1], lower + width) + width / 5, upper)
    for _ in range(8):
        y = np.linspace(low, high, _PROBES)
        found = np.nan_to_num(deviance(y), nan=_HUGE_DEVIANCE, posinf=_HUGE_DEVIANCE)
        excess = np.sqrt(found - found.min()) - np.sqrt(cut)
        start, stop = np.flatnonzero(excess < 0)[[0, -1]]
        before, after = max(start - 1, 0), min(stop + 1, _PROBES - 1)
        is_short = start == 0 and low > lower, stop == after and high < upper
        # Widen the probes if the range runs past them, and narrow them if too few are inside it.
        if any(is_short):
            width = high - low
            low = max(low - width * is_short[0], lower)
            high = min(high + width * is_short[1], upper)
        elif stop - start < 2:
            low, high = y[before], y[after]
        else:
            sides = [start, before], [stop, after]
            return np.array([np.interp(0, excess[side], y[side]) for side in sides])
    return np.array([low, high])


def _interpolated(mesh: Mesh) -> Mesh:
    """Cubic interpolation is exact for a quadratic, so an ellipse comes out smooth."""
    if not (mesh[2] < _LARGEST_INTERPOLATED_DEVIANCE).all() or min(mesh[2].shape) < 4:
        return mesh
    coarse, fine = [np.linspace(0, 1, n) for n in mesh[2].shape], np.linspace(0, 1, _FINE_POINTS)
    x, y, deviance = (RectBivariateSpline(*coarse, part)(fine, fine) for part in mesh)
    return x, y, deviance
