"""The plots of a report. Each is a block of SVG images, or a line on why there are none.

They are drawn without pyplot, so that no window opens and no state is left.
"""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from ppmle.display.plots import canvas, contour, diagnostics, shrinkage
from ppmle.display.plots.canvas import PANEL_INCHES, Figure, Panel
from ppmle.display.plots.curve import ProfileCurve
from ppmle.display.plots.forest import forest_of
from ppmle.display.plots.likelihood import PanelMaker, likelihood_panel
from ppmle.display.plots.observations import ObservedVariable
from ppmle.display.plots.overlay import overlay_panel
from ppmle.display.report.blocks import Image, PageBlock, attempt, block_or_reason
from ppmle.display.report.contents import MOST_CURVES, MOST_INTERVALS, Contents
from ppmle.errors import ModelError
from ppmle.findings import Status
from ppmle.fitting.quantities.selection import Selection
from ppmle.problem.functions.quantity import Quantity

_MOST_RESPONSES = 6
_MOST_EFFECTS = 6
_CONTOUR_POINTS = 9
# Two elements with a correlation above this are tied to each other, and have no joint region.
_TIED_CORRELATION = 1 - 1e-9
# Above this, the caption calls them closely correlated.
_CLOSE_CORRELATION = 0.7
_CONTOUR_TITLE = "Two parameters together"
_PIXELS_PER_INCH = 88
# Matplotlib's stand-in for every glyph. It warns of each use, unless it is asked for by name.
_MEASURING_FONT = "Last Resort High-Efficiency"
_STYLE = {
    "axes.edgecolor": "0.4",
    "text.color": "0.1",
    # The browser sets the text, so that labels in any script find a font.
    "svg.fonttype": "none",
    "font.family": ["sans-serif", _MEASURING_FONT],
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "svg.hashsalt": "ppmle",
}


def plot_blocks(contents: Contents) -> dict[str, PageBlock]:
    """By heading, in the order of the page."""
    makers = {
        "Estimates and intervals": _forest,
        "Prior, likelihood and posterior": _overlays if contents.results.comparisons else None,
        "Profile log-likelihood": _curves,
        _CONTOUR_TITLE: _contour if len(contents.elements) > 1 else None,
        "Group effects": _effects if contents.results.fit.latent else None,
        "Observed against fitted": _fitted,
        "Residuals": _residuals,
    }
    wanted = {title: make for title, make in makers.items() if make}
    # What needs no refits comes first, so that the profiles cannot use up its time.
    order = sorted(wanted, key=lambda title: wanted[title] not in (_effects, _fitted, _residuals))
    found = {}
    with report_style():
        for title in order:
            contents.budget.advance(title)
            found[title] = attempt(partial(wanted[title], contents), contents.higher_maxima)
    return {title: block_or_reason(found[title]) for title in wanted}


def _forest(contents: Contents) -> PageBlock:
    shown = contents.leading(MOST_INTERVALS)
    profiled = [contents.is_profiled(k) for k in shown if not contents.elements[k].is_fixed]
    slow, quick = contents.kind.label, contents.kind.without_refits.label
    kind = slow if all(profiled) else f"{slow} or {quick}" if any(profiled) else quick
    chosen = Selection(contents.results.fit, [contents.elements[k] for k in shown])
    forest = forest_of(contents.results, chosen, contents.limits[shown], kind)
    figure = blank(forest.inches)
    forest.draw(figure)
    words = "A forest plot of the estimates and intervals in the tables above."
    return PageBlock(
        "Rows of very different size have their own axes." if len(forest.blocks) > 1 else "",
        images=[svg_image(figure, words)],
        omissions=_cut(len(shown), len(contents.elements), "plot_forest"),
    )


def _overlays(contents: Contents) -> PageBlock:
    caption = (
        "Where the posterior is off the likelihood, the priors have moved it. The bars are the "
        "two intervals, around the MLE and the posterior mean."
    )

    def make(curve: ProfileCurve) -> Panel:
        # The curve is profiled further where the draws lie beyond it.
        with contents.budget.deadline().enforced():
            return overlay_panel(contents.results, curve)

    return _of_curves(contents, caption, make, "plot_overlay")


def _curves(contents: Contents) -> PageBlock:
    caption = (
        "The highest log-likelihood at each value, less the maximum. Where it parts from the "
        "dashed parabola, the standard error and the Wald interval mislead."
    )
    make = partial(likelihood_panel, kind="loglik", ci_prob=contents.results.ci_prob)
    return _of_curves(contents, caption, make, "plot_likelihood")


def _of_curves(contents: Contents, caption: str, make: PanelMaker, function: str) -> PageBlock:
    contents.results.fit.require_model("A profile likelihood")
    found = {
        k: curve
        if isinstance(curve, str)
        else attempt(partial(make, curve), contents.higher_maxima)
        for k, curve in contents.curves.items()
    }
    if not found:
        raise ModelError("Every parameter is fixed.")
    panels = [panel for panel in found.values() if not isinstance(panel, str)]
    free = sum(not element.is_fixed for element in contents.elements)
    omissions = contents.reasons(found, "Left out:")
    omissions += _cut(min(free, MOST_CURVES), free, function) if panels else []
    return panel_block(caption, panels, PANEL_INCHES, omissions)


def _contour(contents: Contents) -> PageBlock:
    results = contents.results
    levels = sorted({0.5, results.ci_prob})
    with contents.budget.profiling(results.fit, 5 * _CONTOUR_POINTS**2, _CONTOUR_TITLE):
        elements, which = _pair(contents)
        pair = Selection(results.fit, elements)
        panel, _ = contour.contour_panel(results, pair, levels, _CONTOUR_POINTS, False)
    caption = f"The joint likelihood regions of {which}, with any others maximised over."
    return panel_block(caption, [panel], (4.4, 3.5))


def _pair(contents: Contents) -> tuple[list[Quantity], str]:
    """The two most correlated estimates; with a posterior, one of them is the most shifted."""
    usable = [contents.elements[k] for k in contents.ranked[:MOST_INTERVALS]]
    # A function of the parameters costs more to hold, and is often tied to one of them.
    if sum(element.is_parameter for element in usable) > 1:
        usable = [element for element in usable if element.is_parameter]
    free = [element for element in usable if not element.is_fixed]
    if len(free) == 2 and contents.results.fit.status is Status.boundary:
        return free, "the two parameters"
    usable = [element for element in usable if element.se > 0]
    if len(usable) < 2:
        raise ModelError("Fewer than two estimates have a standard error.")
    factors = np.array([e.estimates.cov_factor[0] / e.se for e in usable])
    correlation = np.abs(factors @ factors.T)
    correlation[correlation > _TIED_CORRELATION] = -1
    rows = correlation[:1] if contents.results.comparisons else correlation
    if rows.max() < 0:
        raise ModelError("No two estimates can vary apart.")
    pair = [usable[k] for k in np.unravel_index(rows.argmax(), rows.shape)]
    if len(usable) == 2:
        return pair, "two parameters"
    if contents.results.comparisons:
        return pair, f"{pair[0].label} and the estimate most correlated with it"
    is_close = rows.max() > _CLOSE_CORRELATION
    return pair, "two estimates that are closely correlated" if is_close else "two estimates"


def _effects(contents: Contents) -> PageBlock:
    contents.budget.deadline().check()
    effects = shrinkage.effects_of(contents.results)
    caption = "Each group's effect, which its distribution has shrunk toward the common mean."
    shown = effects[:_MOST_EFFECTS]
    omissions = _cut(len(shown), len(effects), "plot_shrinkage")
    panels = [each.panel for each in shown]
    return panel_block(caption, panels, shrinkage.inches_for(shown), omissions)


def _fitted(contents: Contents) -> PageBlock:
    def panels(response: ObservedVariable) -> list[Panel]:
        return [diagnostics.fitted_panel(response, contents.seed)]

    caption = "If the model fits, the data follow the line."
    if any(response.is_censored_by_outcome for response in contents.responses):
        caption += " Censored values are drawn at their limits, so they are not expected to."
    return _of_responses(contents, caption, panels, "plot_fitted")


def _residuals(contents: Contents) -> PageBlock:
    def panels(response: ObservedVariable) -> list[Panel]:
        return diagnostics.residual_panels(response, response.residuals(contents.seed))

    caption = (
        "If the model is right, quantile residuals are standard normal and show no pattern. "
        "Those of discrete or censored data are randomised."
    )
    if contents.results.fit.latent:
        caption += (
            " These take the group effects at their modes, so with small groups they are a little "
            "narrow and rise with the fitted mean even if the model is right."
        )
    return _of_responses(contents, caption, panels, "plot_residuals")


def _of_responses(
    contents: Contents, caption: str, make: Callable[[ObservedVariable], list[Panel]], function: str
) -> PageBlock:
    def in_time(response: ObservedVariable) -> list[Panel]:
        contents.budget.deadline().check()
        return make(response)

    every = contents.responses
    found = [attempt(partial(in_time, response)) for response in every[:_MOST_RESPONSES]]
    panels = [panel for each in found if not isinstance(each, str) for panel in each]
    omissions = list(dict.fromkeys(f"Left out. {each}" for each in found if isinstance(each, str)))
    omissions += _cut(len(found), len(every), function) if panels else []
    return panel_block(caption, panels, diagnostics.INCHES, omissions)


def _cut(shown: int, total: int, function: str) -> list[str]:
    rest = f"Only {shown} of {total:,} are shown. ppmle.{function} draws any others."
    return [rest] if shown < total else []


def report_style() -> AbstractContextManager[None]:
    """The report looks the same whatever style the user has set, and that style comes back."""
    import matplotlib.style

    return matplotlib.style.context(["default", _STYLE])


def blank(inches: Sequence[float]) -> Figure:
    import matplotlib.figure

    return matplotlib.figure.Figure(figsize=(inches[0], inches[1]), layout="constrained")


def svg_image(figure: Figure, description: str) -> Image:
    buffer = io.BytesIO()
    silent = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", dpi=150, metadata=silent)
    width, height = (round(_PIXELS_PER_INCH * side) for side in figure.get_size_inches())
    svg = buffer.getvalue().replace(f", '{_MEASURING_FONT}'".encode(), b"")
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return Image(source, width, height, description)


def panel_block(
    caption: str, panels: Sequence[Panel], inches: Sequence[float], omissions: Sequence[str] = ()
) -> PageBlock:
    """An image for each panel, so that the page can lay them out to its width; and a legend."""
    images = []
    entries: dict[str, Any] = {}
    for panel in panels:
        figure = blank(inches)
        ax = figure.add_subplot()
        panel.draw(ax)
        canvas.tidy(ax)
        images.append(svg_image(figure, panel.description))
        entries |= canvas.legend_entries([ax])
    legend = _legend(entries) if entries else None
    return PageBlock(caption if panels else "", images=images, legend=legend, omissions=omissions)


def _legend(entries: Mapping[str, Any]) -> Image:
    figure = blank((4.7, 1.0))
    canvas.add_legend(figure, entries, "center")
    extent = figure.legends[0].get_window_extent()
    figure.set_size_inches(extent.width / figure.dpi + 0.05, extent.height / figure.dpi)
    return svg_image(figure, "Legend: " + "; ".join(entries))
