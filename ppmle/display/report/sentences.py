"""The sentences of a report: what is wrong, the verdict, and the findings."""

from collections.abc import Iterable, Sequence

import numpy as np

from ppmle.arrays import Matrix
from ppmle.display.sources import Results
from ppmle.errors import ConvergenceError
from ppmle.findings import STATUS_MEANINGS, Status
from ppmle.fitting.result import Fit
from ppmle.problem.functions.quantity import Quantity
from ppmle.text.numbers import estimate, interval, number, percent
from ppmle.text.wording import counted, listing

_MOST_LINES = 30
_MOST_ESTIMATES = 3


def subtitle(fit: Fit) -> str:
    sizes = [counted(fit.n_params, "parameter")]
    sizes += [] if fit.nobs is None else [counted(fit.nobs, "observation")]
    loglik = f"log-likelihood {number(fit.loglik, '.2f')}"
    return " · ".join([f"Status: {fit.status}", *sizes, loglik])


def alarms(results: Results, higher_maxima: Sequence[ConvergenceError]) -> dict[str, Sequence[str]]:
    """What must be read before the verdict, by heading."""
    fit, found = results.fit, dict[str, Sequence[str]]()
    if results.compared is not None and results.compared.warnings:
        found["The posterior draws may not be reliable."] = results.compared.warnings
    if higher_maxima:
        best = max(error.loglik for error in higher_maxima)
        advice = (
            f"A profile reached a log-likelihood of {best:.6g}, against this fit's "
            f"{fit.loglik:.6g}. Fit again with more starts= before you use these numbers."
        )
        found["This fit is only a local maximum."] = [advice]
    if fit.status is not Status.converged:
        heading = f"The fit's status is {fit.status}: {STATUS_MEANINGS[fit.status]}."
        found[heading] = _shortened(map(str, fit.findings), 3)
    return found


def verdict(results: Results, elements: Sequence[Quantity], limits: Matrix) -> list[str]:
    fit = results.fit
    remarks = _shortened(map(str, fit.findings), 3) if fit.status is Status.converged else []
    if results.compared is not None:
        return [*filter(None, results.compared.verdict.splitlines()), *remarks]
    estimates = _estimates(elements, limits, percent(results.ci_prob))
    robust = [] if fit.cov_kind == "observed" else [f"The covariance is {fit.cov_kind}."]
    closing = "No posterior was given, so this report does not say what the priors would do."
    first, last = " ".join([_opening(fit), *estimates]), " ".join([*fit.notes, *robust, closing])
    return [first, *remarks, last]


def findings(results: Results, warned: Iterable[str]) -> dict[str, list[str]]:
    found = {"About the fit": [*map(str, results.fit.findings), *results.fit.notes]}
    found["About the intervals and plots"] = list(dict.fromkeys(warned))
    for name, comparison in results.comparisons.items():
        joint = [] if comparison.joint is None else [str(comparison.joint)]
        found[f"Conclusions that change under the {name}"] = list(map(str, comparison.changes))
        found[f"About the comparison with the {name}"] = [*joint, *comparison.notes]
    return {heading: _shortened(lines, _MOST_LINES) for heading, lines in found.items() if lines}


def _opening(fit: Fit) -> str:
    if fit.status is not Status.converged:
        return "Only the estimates that have a standard error can be read in the usual way."
    if fit.is_fixed.all():
        return "Every parameter was fixed, so nothing was estimated."
    given = fit.options.given
    likelihood = "penalised likelihood" if "penalty" in given else "likelihood"
    held = np.compress(fit.is_fixed, fit.layout.labels)
    terms = [f"with {listing(held, 4)} fixed"] if held.size else []
    if "constraints" in given:
        terms.append("under the constraints that were given")
    opening = f"The search converged to a strict maximum of the {likelihood}"
    return ", ".join([opening, *terms]) + "."


def _estimates(elements: Sequence[Quantity], limits: Matrix, level: str) -> list[str]:
    """A few estimates in full. Of more, which ones the data set apart from zero."""
    known = [
        (element, lower, upper)
        for element, (lower, upper) in zip(elements, limits, strict=True)
        if not (element.is_fixed or np.isnan([element.mle, lower, upper]).any())
    ]
    if len(known) <= _MOST_ESTIMATES:
        return [
            f"The estimate of {e.label} is {estimate(e.mle, e.se)}, with {level} interval "
            f"{interval(lower, upper, e.se)}."
            for e, lower, upper in known
        ]
    signed = [(e.label, lower, upper) for e, lower, upper in known if e.bounds[0] < 0 < e.bounds[1]]
    groups = {
        "above zero": [label for label, lower, _ in signed if lower > 0],
        "below zero": [label for label, _, upper in signed if upper < 0],
        "on both sides of zero": [label for label, lower, upper in signed if lower <= 0 <= upper],
    }
    parts = [f"{side} for {listing(labels, 5)}" for side, labels in groups.items() if labels]
    return [f"The {level} interval lies {'; '.join(parts)}."] if parts else []


def _shortened(lines: Iterable[str], most: int) -> list[str]:
    whole = list(lines)
    return whole if len(whole) <= most else [*whole[:most], f"And {len(whole) - most:,} more."]
