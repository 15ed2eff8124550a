"""The sentences of a report: what is wrong, the verdict, and the findings."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Matrix
from ppmle.display.report.advice import all_for_reader
from ppmle.display.report.blocks import Blocks, PageBlock
from ppmle.display.report.contents import Contents
from ppmle.display.sources import Results
from ppmle.display.tables import with_interval
from ppmle.errors import ConvergenceError
from ppmle.findings import STATUS_MEANINGS, Status
from ppmle.fitting.result import Fit
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.problem.functions.quantity import Quantity
from ppmle.text.numbers import percent
from ppmle.text.wording import counted, listing

_MOST_LINES = 30
_MOST_ESTIMATES = 3


class Verdict(NamedTuple):
    """``answer`` is the first sentence, and the first of the ``paragraphs`` goes on from it."""

    answer: str
    paragraphs: Sequence[str]


def subtitle(fit: Fit) -> str:
    sizes = [] if fit.nobs is None else [counted(fit.nobs, "observation")]
    return " · ".join([*sizes, counted(fit.n_params, "parameter")])


def alarms(results: Results, higher_maxima: Sequence[ConvergenceError]) -> dict[str, Sequence[str]]:
    """What must be read before the verdict, by heading."""
    fit, found = results.fit, dict[str, Sequence[str]]()
    if results.compared is not None and results.compared.warnings:
        found["The posterior draws may not be reliable."] = all_for_reader(
            results.compared.warnings
        )
    if higher_maxima:
        best = max(error.loglik for error in higher_maxima)
        advice = (
            f"A profile reached a log-likelihood of {best:.6g}, against this fit's "
            f"{fit.loglik:.6g}. These numbers should not be used until the model is refitted."
        )
        found["This fit is only a local maximum."] = [advice]
    if _is_troubled(results):
        heading = f"In the maximum likelihood fit, {STATUS_MEANINGS[fit.status]}."
        found[heading] = _shortened(fit.findings, 3)
    return found


def verdict(results: Results, elements: Sequence[Quantity], limits: Matrix) -> Verdict:
    fit = results.fit
    remarks = [] if _is_troubled(results) else _shortened(fit.findings, 3)
    if results.compared is not None:
        first, *rest = all_for_reader(results.compared.verdict.splitlines())
        rest = [] if isinstance(results.compared, Comparisons) else rest
    else:
        robust = [] if fit.cov_kind == "observed" else [f"The covariance is {fit.cov_kind}."]
        closing = "No posterior was given, so this report does not say what the priors would do."
        estimates = _estimates(elements, limits, percent(results.ci_prob))
        first = " ".join(["These estimates rest on the data alone.", *estimates])
        rest = [" ".join([_opening(fit), *all_for_reader(fit.notes), *robust, closing])]
    answer, *more = re.split(r"(?<=\.) ", first, maxsplit=1)
    return Verdict(answer, ["".join(more), *rest, *remarks])


def choices(contents: Contents) -> PageBlock | None:
    """The verdict on each of several choices of priors, which would crowd the first screen."""
    if not isinstance(several := contents.results.compared, Comparisons) or len(several) < 2:
        return None
    return PageBlock(bullets=all_for_reader(f"{k}: {each.verdict}" for k, each in several.items()))


def findings(results: Results, warned: Iterable[str]) -> Blocks:
    found: dict[str, Iterable[object]] = {
        "About the fit": [*results.fit.findings, *results.fit.notes],
        "About the intervals and plots": warned,
        "Conclusions that the priors change": _by_choice(results, lambda each: each.changes),
        "About the comparison": _by_choice(results, _comparison_notes),
    }
    lines = {heading: _shortened(each, _MOST_LINES) for heading, each in found.items()}
    return {heading: PageBlock(bullets=each) for heading, each in lines.items() if each}


def _comparison_notes(comparison: Comparison) -> list[object]:
    """Without the note on the column ``map``, which the page does not show."""
    notes = (note for note in comparison.notes if not note.startswith("map "))
    return [*filter(None, [comparison.joint]), *notes]


def _by_choice(results: Results, remarks: Callable[[Comparison], Iterable[object]]) -> list[str]:
    """Each remark once, after the names of its choices of priors unless it holds for them all."""
    names: dict[str, list[str]] = {}
    for name, comparison in results.comparisons.items():
        for text in all_for_reader(remarks(comparison)):
            names.setdefault(text, []).append(results.plain_name(name))
    count = len(results.comparisons)
    return [text if len(own) == count else f"{listing(own)}: {text}" for text, own in names.items()]


def _is_troubled(results: Results) -> bool:
    """An estimate on an edge is no trouble beside a posterior, where no standard error is used."""
    status = results.fit.status
    return status is not Status.converged and not (status is Status.boundary and results.compared)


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
        cells = (with_interval(e.mle, *ends).split(" ", 1) for e, *ends in known)
        return [
            f"The estimate of {e.label} is {value}, with {level} interval {ends}."
            for (e, *_), (value, ends) in zip(known, cells, strict=True)
        ]
    signed = [(e.label, lower, upper) for e, lower, upper in known if e.bounds[0] < 0 < e.bounds[1]]
    groups = {
        "above zero": [label for label, lower, _ in signed if lower > 0],
        "below zero": [label for label, _, upper in signed if upper < 0],
        "on both sides of zero": [label for label, lower, upper in signed if lower <= 0 <= upper],
    }
    parts = [f"{side} for {listing(labels, 5)}" for side, labels in groups.items() if labels]
    return [f"The {level} interval lies {'; '.join(parts)}."] if parts else []


def _shortened(lines: Iterable[object], most: int) -> list[str]:
    whole = all_for_reader(lines)
    return whole if len(whole) <= most else [*whole[:most], f"And {len(whole) - most:,} more."]
