"""The joint profile of two elements, on a mesh that suits its contours."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import stats
from scipy.interpolate import RectBivariateSpline

from ppmle.arrays import Matrix, Vector
from ppmle.display.plots.curve import ProfileCurve, is_discrete, required_curve
from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.curves import region_dataset
from ppmle.problem.functions.quantity import Quantity
from ppmle.progress import progress

# The first element, the second and the deviance at each node.
type Mesh = tuple[Matrix, Matrix, Matrix]

# A cubic through nodes that differ by more than this would ring.
_LARGEST_INTERPOLATED_DEVIANCE = 300
# Two elements with a correlation above this are one but for rounding, and have no ridge to follow.
_PERFECT_CORRELATION = 1 - 1e-12
# Where the signed root rises by less than this between points, the profile is flat.
_FLAT_ROOT_STEP = 1e-4
# Stands for an impossible point, so that differences of deviances stay finite.
_HUGE_DEVIANCE = 1e30
# How many points of a slice are tried at a time, in the search for its range.
_PROBES = 7
# The nodes along each side of the interpolated mesh.
_FINE_POINTS = 160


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
