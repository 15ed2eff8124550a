"""The likelihood, the log-likelihood and the score, each beside its quadratic approximation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import GUIDE, Axes, FigureKwargs, Panel, PlotCollection
from ppmle.display.plots.curve import ProfileCurve, curve_of
from ppmle.display.sources import Source, results_of
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, Selection, VarNames, select
from ppmle.model.layout import Field, Layout
from ppmle.problem.functions.quantity import Quantity
from ppmle.progress import progress
from ppmle.text.numbers import percent, with_error

type Kind = Literal["likelihood", "loglik", "score"]
type PanelMaker = Callable[[ProfileCurve], Panel]

QUADRATIC = "quadratic approximation"
_AXES = {"likelihood": "relative likelihood", "loglik": "relative log-likelihood", "score": "score"}
# The score of a profile that never falls by more than this is only the noise of its searches.
_FLAT_DEVIANCE = 1e-4


def plot_likelihood(
    fit: Source,
    var_names: VarNames = None,
    *,
    kind: Kind | Sequence[Kind] = ("likelihood", "loglik", "score"),
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    points: int = 31,
    col_wrap: int = 4,
    figure_kwargs: FigureKwargs = None,
    progressbar: bool = True,
) -> PlotCollection:
    """Plot each element's profile likelihood, its logarithm and its score.

    The dashed line is the quadratic approximation that the standard error stands for. Where
    the two part, trust the profile interval, which is shaded.

    Args:
        fit: A fit.
        var_names: Parameters, Deterministics, labels or functions, as in ``summary``.
        kind: ``"likelihood"``, ``"loglik"`` or ``"score"``, or several: one to a column.
        filter_vars: ``"like"`` or ``"regex"``, to match names as ArviZ does.
        coords: The coordinates to keep.
        ci_prob: The level of the shaded interval; 0.95 by default.
        points: How many values to profile at first. More are added where the curve is steep.
        col_wrap: The most panels in a row, if there is one kind.
        figure_kwargs: Passed to ``matplotlib.pyplot.figure``.
        progressbar: Whether long work shows its progress.

    Returns:
        The figure, with axes by variable and coords, and by ``kind`` if there are several.
    """
    kinds = [kind] if isinstance(kind, str) else list(dict.fromkeys(kind))
    if not kinds or not set(kinds) <= set(_AXES):
        raise ModelError(f"kind takes 'likelihood', 'loglik' and 'score', not {kind!r}.")
    results = results_of(fit, None, ci_prob)
    chosen = select(results.fit, var_names, filter_vars=filter_vars, coords=coords)
    makers = [partial(likelihood_panel, kind=each, ci_prob=results.ci_prob) for each in kinds]
    panels = profile_panels(chosen, makers, points, results.ci_prob, progressbar)
    figure = canvas.grid(panels, len(kinds) if len(kinds) > 1 else col_wrap, figure_kwargs)
    layout, data = chosen.layout, chosen.layout.dataset(chosen.mle)
    if len(kinds) > 1:
        index = pd.Index(kinds)
        fields = (Field(f.name, (*f.dims, "kind"), (*f.coords, index)) for f in layout.fields)
        layout, data = Layout(tuple(fields)), data.expand_dims(kind=kinds)
    return canvas.collection(figure, data, layout)


def profile_panels(
    chosen: Selection, makers: Sequence[PanelMaker], points: int, ci_prob: float, progressbar: bool
) -> list[Panel]:
    """For each element, each maker's panel of its profile, or of why it has none."""
    canvas.check_count(chosen.size)
    panels = []
    with progress("Profiling", chosen.size, show=progressbar) as advance:
        for element in chosen.elements:
            if isinstance(curve := curve_of(chosen.fit, element, points, ci_prob), str):
                panels += [canvas.empty_panel(element.label, curve)] * len(makers)
            else:
                panels += [make(curve) for make in makers]
            advance(element.label)
    return panels


def likelihood_panel(curve: ProfileCurve, kind: Kind, ci_prob: float) -> Panel:
    element = curve.element
    estimate = with_error(element.mle, element.se)
    words = f"The {_AXES[kind]} of {element.label}, whose estimate is {estimate}."
    return Panel(partial(_draw, curve=curve, kind=kind, ci_prob=ci_prob), words)


def curve_style(curve: ProfileCurve) -> dict[str, Any]:
    dots = {"marker": "o", "markersize": 3, "linewidth": 0.6} if curve.is_discrete else {}
    return {"color": canvas.likelihood_colour(), "linewidth": 2, "label": curve.name, **dots}


def note_missing_maximum(ax: Axes, element: Quantity) -> None:
    """Say so if the estimate is infinite or undefined."""
    if np.isnan(element.mle):
        canvas.corner_note(ax, "no single maximum", "center")
    elif element.mle == np.inf:
        canvas.corner_note(ax, "MLE → +∞", "right")
    elif element.mle == -np.inf:
        canvas.corner_note(ax, "−∞ ← MLE", "left")


def _draw(ax: Axes, curve: ProfileCurve, kind: Kind, ci_prob: float) -> None:
    element, cut = curve.element, curve.cutoff(ci_prob)
    x, deviance = curve.smooth()
    gap = (x - element.mle) / element.se
    if kind == "score":
        line, approximation, level = curve.score(), -gap / element.se, 0.0
    else:
        scale = np.exp if kind == "likelihood" else np.positive
        line = x, scale(-deviance / 2)
        approximation, level = scale(-(gap**2) / 2), scale(-cut / 2)
    ax.plot(*line, **curve_style(curve))
    ax.axhline(level, color=GUIDE, linewidth=0.8, zorder=1)
    # The approximation may run off the panel: the profile sets its limits.
    low, high = ax.get_ylim()
    if kind == "score":
        ax.set_ylim((low, high) if np.nanmax(deviance) > _FLAT_DEVIANCE else (-1, 1))
    else:
        low = min(low, -cut)
        ax.set_ylim((0, 1.15) if kind == "likelihood" else (low, -0.14 * low))
    if element.se > 0:
        ax.plot(x, approximation, "--", color=canvas.text_colour(), linewidth=1.1, label=QUADRATIC)
    name, colour = f"{percent(ci_prob)} profile interval", canvas.likelihood_colour()
    for ends in curve.intervals(cut):
        ax.axvspan(*ends, label=name, color=colour, alpha=0.11, lw=0, zorder=0)
    ax.locator_params("x", integer=curve.is_discrete)
    note_missing_maximum(ax, element)
    canvas.name_panel(ax, element.label, y=_AXES[kind])
