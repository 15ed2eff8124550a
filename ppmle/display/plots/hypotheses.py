"""The likelihood ratio, Wald and score tests drawn on one profile likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import GUIDE, Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.curve import ProfileCurve, required_curve
from ppmle.display.plots.likelihood import curve_style, note_missing_maximum
from ppmle.display.sources import Source, results_of
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import select
from ppmle.inference.hypotheses.ratio import lr_test
from ppmle.inference.hypotheses.result import HypothesisTest
from ppmle.inference.hypotheses.score import score_test
from ppmle.inference.hypotheses.wald import wald_test
from ppmle.text.numbers import number, p_value

_TESTS = {"likelihood ratio": lr_test, "Wald": wald_test, "score": score_test}
# The profile's slope at the null value is measured over this share of the way to the MLE, at most.
_SLOPE_STEP = 1e-3


def plot_tests(
    fit: Source, null: Mapping[str, float], *, points: int = 31, figure_kwargs: FigureKwargs = None
) -> PlotCollection:
    """Plot the likelihood ratio, Wald and score tests of one value on its profile.

    Each statistic is twice the height of its bar. The likelihood ratio's is the fall of the
    profile itself; Wald's is the fall of the parabola fitted at the estimate; and the score
    test's is the rise of the parabola fitted at the null value.

    Args:
        fit: A fit.
        null: One name or label and its value, as in ``{"beta[age]": 0}``.
        points: How many values to profile at first. More are added where the curve is steep.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.

    Returns:
        The figure. Its ``data`` holds each test's ``statistic`` and ``pvalue``.
    """
    fit = results_of(fit).fit
    is_single = isinstance(null, Mapping) and len(null) == 1
    elements = select(fit, list(null)).elements if is_single else []
    if len(elements) != 1:
        raise ModelError('null must give a value to one element, as in {"beta[age]": 0}.')
    tests = {name: test(fit, null) for name, test in _TESTS.items()}
    value = np.asarray(list(null.values()), dtype=float).item()
    curve = required_curve(fit, elements[0], points)
    margin = 0.12 * np.ptp([*curve.values, value])
    step = _SLOPE_STEP * min(margin, abs(value - curve.element.mle) or margin)
    curve = curve.extended_to(value - margin, value + margin)
    curve = curve.with_values(value + step * np.array([-1, 0, 1])).refined()
    panel = Panel(_TestsPanel(curve, value, step, tests).draw, "The three tests on one curve.")
    figure = canvas.grid([panel], 1, figure_kwargs, (4.6, 3.2))
    numbers = {
        name: ("test", [getattr(test, name) for test in tests.values()])
        for name in ("statistic", "pvalue")
    }
    return canvas.collection(figure, xr.Dataset(numbers, {"test": list(tests)}))


@dataclass(frozen=True, eq=False)
class _TestsPanel:
    curve: ProfileCurve
    null: float
    step: float
    tests: Mapping[str, HypothesisTest]

    def draw(self, ax: Axes) -> None:
        element = self.curve.element
        x, deviance = self.curve.smooth()
        base = -self.tests["likelihood ratio"].statistic / 2
        ax.plot(x, -deviance / 2, **curve_style(self.curve), zorder=3)
        ax.axhline(0, color=GUIDE, linewidth=0.8, zorder=1)
        ax.axvline(self.null, color=GUIDE, linewidth=0.8, zorder=1)
        colour = canvas.likelihood_colour()
        ax.plot([self.null, element.mle], [base, 0], "o", color=colour, markersize=5, zorder=5)
        # The first two bars would hide each other at the null value, so they stand beside it.
        gap = 0.04 * np.ptp(x) * (1 if self.null > element.mle else -1)
        ends = [
            *self._bar(ax, "likelihood ratio", self.null + gap, 0, base, colour, ""),
            *self._wald(ax, x, self.null + 2 * gap),
            *self._score(ax, x, base),
        ]
        low, high = min(-2.5, *ends), max([0.0, *ends])
        ax.set_ylim(low - 0.25 * (high - low), high + 0.1 * (high - low))
        note_missing_maximum(ax, element)
        title = f"{element.label} = {self.null:g}"
        canvas.name_panel(ax, title, element.label, "relative log-likelihood", title_width=50)

    def _wald(self, ax: Axes, x: np.ndarray, at: float) -> list[float]:
        element, fall = self.curve.element, -self.tests["Wald"].statistic / 2
        colour = canvas.posterior_colour()
        if np.isfinite(fall):
            parabola = -(((x - element.mle) / element.se) ** 2) / 2
            ax.plot(x, parabola, "--", color=colour, linewidth=1.2)
        return self._bar(ax, "Wald", at, 0, fall, colour, "--")

    def _score(self, ax: Axes, x: np.ndarray, base: float) -> list[float]:
        rise, slope = self.tests["score"].statistic / 2, self._slope()
        # The parabola with the profile's slope at the null value that rises by this much.
        top = self.null + 2 * rise / slope if rise > 0 and slope else np.nan
        if np.isfinite(top):
            x = np.linspace(min(x[0], top), max(x[-1], top), 200)
            parabola = base + rise * (1 - ((x - top) / (self.null - top)) ** 2)
            ax.plot(x, parabola, "-.", color=canvas.text_colour(), linewidth=1.2)
        return self._bar(ax, "score", top, base, base + rise, canvas.text_colour(), "-.")

    def _slope(self) -> float:
        values, deviance = self.curve.finite
        near = np.abs(values - self.null) < 1.5 * self.step
        if near.sum() < 2:
            return np.nan
        return -np.polyfit(values[near] - self.null, deviance[near], 1)[0] / 2

    def _bar(
        self, ax: Axes, name: str, at: float, start: float, end: float, colour: Any, line: str
    ) -> list[float]:
        test = self.tests[name]
        p = p_value(test.pvalue)
        outcome = f", p {'< ' + p[1:] if p.startswith('<') else '= ' + p}" if p else ""
        label = f"{name}: {number(test.statistic, '.2f')}{outcome}"
        ax.plot([], [], color=colour, linestyle=line, marker="|", ms=9, mew=2, label=label)
        if not np.isfinite(at + end):
            return []
        ax.plot([at, at], [start, end], color=colour, lw=2, marker="_", ms=7, zorder=4)
        initials = "".join(word[0] for word in name.upper().split())
        place: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "bottom"}
        ax.annotate(initials, (at, max(start, end)), (0, 3), color=colour, size="small", **place)
        level = start or end
        ax.plot([self.null, at], [level, level], ":", color=colour, linewidth=0.9)
        return [start, end]
