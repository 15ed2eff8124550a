"""A profile likelihood at enough points to be drawn as a smooth curve."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.interpolate import PchipInterpolator

from ppmle.arguments import critical_z
from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.curves import profile_table
from ppmle.inference.intervals.likelihood_ratio import Profiling
from ppmle.optimize.box import Box
from ppmle.problem.functions.quantity import Quantity

_SPAN = 0.998  # The curve runs until the likelihood is under a hundredth of its top.
# A discrete parameter is profiled at every value, if its curve spans fewer than this.
_MOST_WHOLE_NUMBERS = 120
# A point is added between two whose roots of the deviance differ by more than this.
_LARGEST_ROOT_STEP = 0.7
_REFINEMENTS = 5  # How many times a gap may be halved in that way.
# Rounding would swamp the slope between points closer than this share of the median gap.
_SMALLEST_GAP = 1e-2
# An end of the curve that is the MLE to within this relative error is an edge of the support.
_AT_MLE = 1e-9


@dataclass(frozen=True, eq=False)
class ProfileCurve:
    """The deviance at rising values: NaN where a search failed, and inf where it is impossible."""

    fit: Fit
    element: Quantity
    values: Vector
    deviance: Vector

    @property
    def name(self) -> str:
        """What a legend calls it."""
        problem, _ = self.fit.require_model("A profile likelihood")
        kind = "penalised profile" if problem.options.penalty else "profile likelihood"
        return kind if self.fit.cov_kind == "observed" else f"{kind} ({self.fit.cov_kind})"

    def cutoff(self, ci_prob: float) -> float:
        """The deviance at the limits of its interval."""
        [root] = Profiling(Selection(self.fit, [self.element])).critical_roots(ci_prob)
        return root**2

    @property
    def is_discrete(self) -> bool:
        return is_discrete(self.fit, self.element)

    @cached_property
    def finite(self) -> tuple[Vector, Vector]:
        """The values and deviances that are finite."""
        finite = np.isfinite(self.deviance)
        return self.values[finite], self.deviance[finite]

    @cached_property
    def _knots(self) -> tuple[Vector, Vector]:
        """The finite points, without any that nearly coincide with the one before."""
        values, deviance = self.finite
        gaps = np.diff(values, prepend=-np.inf)
        apart = gaps > _SMALLEST_GAP * np.median(gaps[1:])
        return values[apart], deviance[apart]

    @property
    def is_open(self) -> tuple[bool, bool]:
        """On each side, whether the curve ends before the likelihood is small, and at no bound."""
        is_high = self.deviance[[0, -1]] < critical_z(_SPAN) ** 2 - 1
        is_edge = np.isclose(self.values[[0, -1]], [self.element.mle] * 2, _AT_MLE, 0)
        left, right = is_high & (self.values[[0, -1]] != self.element.bounds) & ~is_edge
        return bool(left), bool(right)

    def at(self, x: Vector) -> Vector:
        """The deviance between the points, from its signed root, which is nearly straight."""
        values, deviance = self._knots
        if self.element.se > 0:
            root = np.sign(values - self.element.mle) * np.sqrt(deviance)
            found = PchipInterpolator(values, root)(x) ** 2
        else:
            found = PchipInterpolator(values, deviance)(x)
        # No line is drawn across a point where the search failed.
        in_gap = np.interp(x, self.values, ~np.isfinite(self.deviance), 1, 1) > 0
        return np.where(in_gap, np.nan, found)

    def smooth(self) -> tuple[Vector, Vector]:
        """The values and deviances to draw, with more interpolated between the points."""
        if self.is_discrete:
            return self.finite
        values = np.union1d(self._knots[0], self.finite[0][-1])
        steps = np.linspace(0, values.size - 1, 8 * (values.size - 1) + 1)
        x = np.interp(steps, np.arange(values.size), values)
        return x, self.at(x)

    def intervals(self, cutoff: float) -> Matrix:
        """The ends of each stretch under the cut-off; widened if discrete, so one value shows."""
        x = self.smooth()[0]
        if not self.is_discrete:
            x = np.union1d(x, np.linspace(x[0], x[-1], 800))
        edges = np.flatnonzero(np.diff(self.at(x) <= cutoff, prepend=False, append=False))
        margin = 0.3 * self.is_discrete
        return np.column_stack([x[edges[::2]] - margin, x[edges[1::2] - 1] + margin])

    def score(self) -> tuple[Vector, Vector]:
        """The values, and the slope of the profile log-likelihood at each."""
        values, deviance = self._knots
        # Beside a bound the log-likelihood plunges, but is nearly straight on the log scale.
        box = Box(*(np.full(values.size, end) for end in self.element.bounds))
        if box.touching(values).any():
            box = Box.unbounded(values.size)
        order: Literal[1, 2] = 2 if values.size > 2 else 1
        slope = np.gradient(-deviance / 2, box.unconstrain(values), edge_order=order)
        return values, slope / box.slopes(values)[0]

    def with_values(self, values: Vector) -> "ProfileCurve":
        """The curve with these values too, as far as they are in the element's range."""
        values = np.clip(values, *self.element.bounds)
        new = np.setdiff1d(np.round(values) if self.is_discrete else values, self.values)
        if not new.size:
            return self
        found = profile_table(Selection(self.fit, [self.element]), new)
        merged = np.concatenate([self.values, new])
        order = np.argsort(merged)
        deviance = np.concatenate([self.deviance, found["deviance"]])
        return ProfileCurve(self.fit, self.element, merged[order], deviance[order])

    def extended_to(
        self, low: float, high: float, sides: tuple[bool, bool] = (True, True)
    ) -> "ProfileCurve":
        """The curve extended to these values, on the sides that are marked."""
        ends = zip(self.values[[0, -1]], (low, high), (-1, 1), sides, strict=True)
        more = [np.linspace(a, b, 9) for a, b, sense, go in ends if go and sense * (b - a) > 0]
        return self.with_values(np.concatenate(more)).refined() if more else self

    def refined(self) -> "ProfileCurve":
        """More points where the curve is steep, as it is near a bound or beside a long tail."""
        curve, (low, high) = self, self.values[[0, -1]]
        if self.is_discrete and high - low < _MOST_WHOLE_NUMBERS:
            return self.with_values(np.arange(low, high))
        for _ in range(_REFINEMENTS):
            root = np.sqrt(np.minimum(curve.deviance, critical_z(_SPAN) ** 2))
            is_steep = np.abs(np.diff(root)) > _LARGEST_ROOT_STEP
            curve = curve.with_values((curve.values[:-1] + np.diff(curve.values) / 2)[is_steep])
        return curve


def curve_of(fit: Fit, element: Quantity, points: int, ci_prob: float = 0.95) -> ProfileCurve | str:
    """The element's profile, or why it has none."""
    if element.is_fixed:
        return f"fixed at {element.mle:.6g}"
    span = max(_SPAN, 1 - (1 - ci_prob) / 4)
    found = profile_table(Selection(fit, [element]), None, points, span)
    values, deviance = found[["value", "deviance"]].to_numpy().T
    curve = ProfileCurve(fit, element, values, deviance).refined()
    if curve.finite[0].size > 1:
        return curve
    if fit.cov_kind != "observed" and np.isnan(element.se):
        return f"no {fit.cov_kind} standard error by which to rescale its profile"
    return "no profile that a search could find"


def is_discrete(fit: Fit, element: Quantity) -> bool:
    space = fit.require_model("A profile likelihood")[0].space
    return element.is_parameter and bool(space.discrete[space.slices[element.name]].any())


def required_curve(fit: Fit, element: Quantity, points: int, ci_prob: float = 0.95) -> ProfileCurve:
    if isinstance(curve := curve_of(fit, element, points, ci_prob), str):
        raise ModelError(f"{element.label} cannot be drawn: {curve}.")
    return curve
