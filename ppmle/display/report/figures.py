"""The plots below a report's first screen. Each is a block, or None if it does not apply."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppmle.display.fitted_curves import MOST_PANELS, FittedCurve, fitted_curves
from ppmle.display.plots import contour, diagnostics, shrinkage
from ppmle.display.plots.canvas import PANEL_INCHES, Panel
from ppmle.display.plots.curve import ProfileCurve
from ppmle.display.plots.forest import forest_of
from ppmle.display.plots.likelihood import PanelMaker, likelihood_panel
from ppmle.display.plots.observations import ObservedVariable
from ppmle.display.plots.overlay import overlay_panel
from ppmle.display.plots.regression import curve_panels
from ppmle.display.plots.sweep import SWEEP_INCHES, sweep_panels
from ppmle.display.report.advice import all_for_reader
from ppmle.display.report.blocks import PageBlock, attempt, cut_note
from ppmle.display.report.contents import MOST_CURVES, MOST_INTERVALS, Contents
from ppmle.display.report.images import blank, panel_block, svg_image
from ppmle.display.sources import DATA_ALONE
from ppmle.errors import ModelError
from ppmle.findings import Status
from ppmle.fitting.quantities.selection import Selection
from ppmle.posterior.result import Comparisons
from ppmle.posterior.sweep import scale_sweep
from ppmle.problem.functions.quantity import Quantity
from ppmle.text.numbers import percent

_MOST_RESPONSES = 6
_MOST_EFFECTS = 6
_CONTOUR_POINTS = 9
# Two elements with a correlation above this are tied to each other, and have no joint region.
_TIED_CORRELATION = 1 - 1e-9
# Above this, the caption calls them closely correlated.
_CLOSE_CORRELATION = 0.7
_CURVE_INCHES = (4.4, 3.2)
_SWEEP_SHARE = 0.4  # The sweep stops when this share of the time has gone.


def sweep(contents: Contents) -> PageBlock | None:
    results = contents.results
    if results.first is None or not contents.leader.prior_texts:
        return None
    deadline = contents.budget.deadline(_SWEEP_SHARE)
    deadline.check()
    with deadline.enforced():
        found = scale_sweep(contents.leader)
    if found is None:
        return None
    caption = "The prior is made narrower and wider, with the others as they are."
    if np.isfinite(found.tipping_point):
        caption += " The conclusion changes where the band's edge crosses the grey line."
    if isinstance(results.compared, Comparisons):
        name = next(name for name, each in results.compared.items() if each is contents.leader)
        caption += f" It starts from the choice “{name}”."
    block = panel_block(caption, sweep_panels(found), SWEEP_INCHES)
    return replace(block, paragraphs=all_for_reader([*found.warnings, found.verdict]))


def curves(contents: Contents) -> PageBlock | None:
    results = contents.results
    # Why there are no observations to plot is said once, among the checks of the model.
    if isinstance(responses := attempt(lambda: contents.responses), str):
        return None

    def in_time(response: ObservedVariable) -> list[FittedCurve]:
        with contents.budget.deadline().enforced():
            return fitted_curves(results, response)

    found = [attempt(partial(in_time, each)) for each in responses[:_MOST_RESPONSES]]
    every = [curve for each in found if not isinstance(each, str) for curve in each]
    omissions = list(dict.fromkeys(f"Left out. {each}" for each in found if isinstance(each, str)))
    if not (every or omissions):
        return None
    shown = every[: 2 * MOST_PANELS]
    omissions += cut_note(len(shown), len(every), "curves")
    if any(len(curve.posteriors) < len(results.comparisons) for curve in shown):
        omissions.append("A posterior has no curve if its draws cannot be set to a typical group.")
    panels = curve_panels(results, shown)
    return panel_block(_curve_caption(shown, results.ci_prob), panels, _CURVE_INCHES, omissions)


def _curve_caption(shown: list[FittedCurve], ci_prob: float) -> str:
    remarks = {
        f"The fitted mean, with its {percent(ci_prob)} interval. Single observations scatter more "
        "widely than that.": True,
        "Along each of the strongest predictors, the others are held at their means or commonest "
        "levels. The points are all the data, as observed.": any(
            curve.holds_others for curve in shown
        ),
        "The curve is that of a typical group.": any(curve.is_typical_group for curve in shown),
        "A triangle is a censored value, whose true value lies the way that it points. The mean is "
        "that of the true values.": any(curve.observations[:, 2].any() for curve in shown),
    }
    return " ".join(text for text, applies in remarks.items() if applies)


def vectors(contents: Contents) -> PageBlock | None:
    results = contents.results
    if not (names := shrinkage.vector_names(results)):
        return None
    caption = "Each point is a coefficient. One that the priors left alone lies on the grey line."
    shown = names[:_MOST_EFFECTS]
    panels = [shrinkage.vector_panel(results, name) for name in shown]
    omissions = cut_note(len(shown), len(names), "vectors")
    messages = [
        f"{results.plain_name(key)}: " * (len(results.comparisons) > 1) + each.vectors[name].message
        for name in shown
        for key, each in results.comparisons.items()
        if name in each.vectors and each.vectors[name].message not in each.verdict
    ]
    block = panel_block(caption, panels, shrinkage.VECTOR_INCHES, omissions)
    return replace(block, paragraphs=all_for_reader(messages))


def groups(contents: Contents) -> PageBlock | None:
    caption = (
        f"Each group's own effect, with its {percent(contents.results.ci_prob)} interval. The "
        "model draws the groups toward their common mean, the grey line. On the data alone, the "
        "spread between groups is at its maximum likelihood estimate."
    )
    return _of_effects(contents, caption, is_grouped=True)


def other_effects(contents: Contents) -> PageBlock | None:
    caption = "What else was integrated out, such as the terms of a smooth, in the model's order."
    return _of_effects(contents, caption, is_grouped=False)


def _of_effects(contents: Contents, caption: str, *, is_grouped: bool) -> PageBlock | None:
    if not (effects := [each for each in contents.effects if each.is_grouped == is_grouped]):
        return None
    contents.budget.deadline().check()
    results, shown, panels = contents.results, effects[:_MOST_EFFECTS], []
    for each in shown:
        posteriors = {results.plain_name(name): rows for name, rows in each.posteriors.items()}
        series = {DATA_ALONE: each.modes, **posteriors}
        panels.append(shrinkage.effects_panel(each, series, sort=is_grouped))
    omissions = cut_note(len(shown), len(effects), "kinds of effect")
    return panel_block(caption, panels, shrinkage.inches_for(shown), omissions)


def forest(contents: Contents) -> PageBlock:
    shown, kind = contents.leading(MOST_INTERVALS), contents.interval_name
    chosen = Selection(contents.results.fit, [contents.elements[k] for k in shown])
    rows = forest_of(contents.results, chosen, contents.limits[shown], kind)
    figure = blank(rows.inches)
    rows.draw(figure)
    return PageBlock(
        "Rows share an axis only where each interval can be seen on it." * (len(rows.blocks) > 1),
        images=[svg_image(figure, "A forest plot of the estimates and their intervals.")],
        omissions=cut_note(len(shown), len(contents.elements)),
    )


def overlays(contents: Contents) -> PageBlock | None:
    if not contents.results.comparisons:
        return None
    caption = (
        "The posterior combines the prior with the likelihood. The bars are the two intervals, "
        "around the maximum likelihood estimate and the posterior median."
    )

    def make(curve: ProfileCurve) -> Panel:
        # The curve is profiled further where the draws lie beyond it.
        with contents.budget.deadline().enforced():
            return overlay_panel(contents.results, curve)

    return _of_curves(contents, caption, make)


def profiles(contents: Contents) -> PageBlock:
    caption = (
        "The highest log-likelihood at each value, less the maximum. Where it parts from the "
        "dashed parabola, the standard error and the Wald interval mislead."
    )
    make = partial(likelihood_panel, kind="loglik", ci_prob=contents.results.ci_prob)
    return _of_curves(contents, caption, make)


def _of_curves(contents: Contents, caption: str, make: PanelMaker) -> PageBlock:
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
    omissions += cut_note(min(free, MOST_CURVES), free, "quantities") if panels else []
    return panel_block(caption, panels, PANEL_INCHES, omissions)


def joint_region(contents: Contents) -> PageBlock | None:
    if len(contents.elements) < 2:
        return None
    results = contents.results
    levels = sorted({0.5, results.ci_prob})
    with contents.budget.profiling(results.fit, 5 * _CONTOUR_POINTS**2, "joint region"):
        elements, which = _pair(contents)
        pair = Selection(results.fit, elements)
        panel, _ = contour.contour_panel(results, pair, levels, _CONTOUR_POINTS, False)
    caption = f"The joint likelihood regions of {which}, with any others maximised over."
    return panel_block(caption, [panel], (4.4, 3.5))


def _pair(contents: Contents) -> tuple[list[Quantity], str]:
    """The two most correlated estimates; with a posterior, one of them is the leading one."""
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


def fitted(contents: Contents) -> PageBlock:
    def panels(response: ObservedVariable) -> list[Panel]:
        return [diagnostics.fitted_panel(response, contents.seed)]

    caption = "If the model fits, the data follow the line."
    if any(response.is_censored_by_outcome for response in contents.responses):
        caption += " Censored values are triangles at their limits, and are not expected to."
    return _of_responses(contents, caption, panels)


def residuals(contents: Contents) -> PageBlock:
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
    return _of_responses(contents, caption, panels)


def _of_responses(
    contents: Contents, caption: str, make: Callable[[ObservedVariable], list[Panel]]
) -> PageBlock:
    def in_time(response: ObservedVariable) -> list[Panel]:
        (deadline := contents.budget.deadline()).check()
        with deadline.enforced():
            return make(response)

    every = contents.responses
    found = [attempt(partial(in_time, response)) for response in every[:_MOST_RESPONSES]]
    panels = [panel for each in found if not isinstance(each, str) for panel in each]
    omissions = list(dict.fromkeys(f"Left out. {each}" for each in found if isinstance(each, str)))
    omissions += cut_note(len(found), len(every), "responses") if panels else []
    return panel_block(caption, panels, diagnostics.INCHES, omissions)
