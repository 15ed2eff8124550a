"""The table of findings, and the status that follows from them."""

from collections.abc import Callable, Iterator

import numpy as np

from ppmle.findings import Finding, Status
from ppmle.fitting.explanation.bounds import binding_constraints, on_bounds
from ppmle.fitting.explanation.diagnosis import Diagnosis
from ppmle.fitting.explanation.incidental import incidental_parameters
from ppmle.fitting.explanation.ridges import undetermined
from ppmle.fitting.explanation.runaways import extrapolation, no_variation, runaway
from ppmle.model.data.missing import missing_names
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import CONSEQUENCES, Trouble
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.problem import Problem
from ppmle.text.wording import counted, listing

_MOST_LISTED = 3  # The most maxima of other heights that the message lists.
_JUST_AS_HIGH = 1e-5  # In log-likelihood: maxima this near are mirror images.
_APART = 0.3  # An element differs between maxima if it is this many standard errors apart.
_SAME_VALUE = 1e-6  # Relative: without a standard error, values this near are the same.
# The trouble whose status applies, if any, and what gives the findings.
type Wording = tuple[Trouble | None, Callable[[Diagnosis], Iterator[Finding]]]


def explain(
    problem: Problem, solution: Solution, estimates: Estimates
) -> tuple[Status, tuple[Finding, ...]]:
    """The findings, and the gravest status among the troubles that show on the natural scale."""
    diagnosis = Diagnosis(problem, solution, estimates)
    worded = [(trouble, finding) for trouble, word in _WORDINGS for finding in word(diagnosis)]
    findings = (*(finding for _, finding in worded), *solution.findings)
    statuses = {CONSEQUENCES[trouble].status for trouble, _ in worded if trouble}
    if Status.no_maximum in statuses or solution.is_unbounded:
        return Status.no_maximum, findings
    # On a boundary, as with a mixture weight of zero, other parameters lose their meaning.
    # Collinear ones never had any.
    if Status.boundary in statuses and all(f.kind != "collinearity" for f in findings):
        return Status.boundary, findings
    is_known = np.isfinite(estimates.value) | diagnosis.overwritten
    is_identified = Status.unidentified not in statuses and is_known.all()
    return Status.converged if is_identified else Status.unidentified, findings


def _in_fixed_words(trouble: Trouble, kind: str, text: str) -> Wording:
    """The text can use ``{names}``, ``{values}`` and ``{limits}`` of the troubled elements."""

    def word(diagnosis: Diagnosis) -> Iterator[Finding]:
        if (elements := diagnosis.elements(trouble)).any():
            names = diagnosis.labels(elements)
            values, limits = diagnosis.values(elements, "="), diagnosis.values(elements, "tends to")
            message = text.format(names=listing(names), values=values, limits=limits)
            yield Finding(kind, names, message)

    return trouble, word


def _steps(diagnosis: Diagnosis) -> Iterator[Finding]:
    space = diagnosis.problem.space
    for j in diagnosis.solution.stepped:
        element = space.coordinate_of == j
        named = element if element.any() else diagnosis.elements(Trouble.STEP)
        low, high = diagnosis.solution.plateaus.get(int(j), (np.nan, np.nan))
        level = f" Any value from {low:g} to {high:g} fits as well." if low < high else ""
        yield Finding(
            "step",
            diagnosis.labels(named),
            f"The likelihood changes in steps with {listing(diagnosis.labels(named))}, and the "
            f"best of all the steps was taken.{level if element.any() else ''} It has no "
            "standard error, and the others treat it as known.",
        )


def _several_maxima(diagnosis: Diagnosis) -> Iterator[Finding]:
    if len(peaks := diagnosis.solution.peaks) < 2:
        return
    points = np.array([diagnosis.problem.space.natural(peak.point) for peak in peaks])
    apart = _APART * np.nan_to_num(diagnosis.estimates.se)
    differing = ~np.isclose(points, points[0], rtol=_SAME_VALUE, atol=apart).all(axis=0)
    others = [p for p in peaks[1:] if abs(p.loglik - peaks[0].loglik) >= _JUST_AS_HIGH]
    parts = []
    if equal := sum(abs(p.loglik - peaks[0].loglik) < _JUST_AS_HIGH for p in peaks[1:]):
        parts.append(f"{counted(equal, 'other')} just as high (a relabelling or symmetry)")
    parts += [
        f"one at {peak.loglik:.6g}" + (f" ({peak.remark}, passed over)" if peak.remark else "")
        for peak in others[:_MOST_LISTED]
    ]
    yield Finding(
        "several_maxima",
        diagnosis.labels(differing),
        f"The likelihood has several maxima. This one, at {peaks[0].loglik:.6g}, was reached "
        f"from {counted(peaks[0].count, 'start')}; others found {listing(parts)}. See "
        "fit.maxima, and search more widely with starts=.",
    )


def _uninformed(diagnosis: Diagnosis) -> Iterator[Finding]:
    declared = diagnosis.problem.declared
    missing = missing_names(declared.model)
    if names := tuple(rv.name for rv in declared.roles.uninformed if rv.name not in missing):
        yield Finding(
            "unused",
            names,
            f"{listing(names)} {'does' if len(names) == 1 else 'do'} not enter the likelihood, "
            "so the data give no estimate and the fit leaves it out.",
        )


def _overwritten(diagnosis: Diagnosis) -> Iterator[Finding]:
    if names := diagnosis.labels(diagnosis.overwritten):
        message = f"The model overwrites {listing(names)}, so the data give no estimate of that."
        yield Finding("unused", names, message)


# In the order of printing.
_WORDINGS: tuple[Wording, ...] = (
    _in_fixed_words(
        Trouble.UNBOUNDED,
        "unbounded",
        "The likelihood has no maximum: it rises without limit as {limits}, where the model gives "
        "some observations an infinite density. Keep away from that edge with bounds= or fixed=, "
        "simplify the model, or rely on the posterior.",
    ),
    (Trouble.RUNAWAY, runaway),
    (None, no_variation),
    _in_fixed_words(
        Trouble.SINGULAR,
        "singular",
        "The likelihood has no curvature at its maximum in {names}, so no standard error exists. "
        "Use ppmle.confint(fit) for a profile interval.",
    ),
    (Trouble.RIDGE, undetermined),
    (Trouble.BOUND, on_bounds),
    _in_fixed_words(
        Trouble.SUPPORT_BOUNDARY,
        "boundary",
        "The estimate {values} is on an edge that the data set: any further, and some observation "
        "would be impossible. No standard error applies there, and the others treat it as known.",
    ),
    _in_fixed_words(
        Trouble.KINK,
        "kink",
        "The maximum is at a kink of the likelihood in {names}, as with a median, so curvature "
        "gives no standard error and the estimate may not be the only one. Use a profile interval "
        "or the bootstrap.",
    ),
    (Trouble.STEP, _steps),
    (None, _several_maxima),
    (None, incidental_parameters),
    (None, _uninformed),
    (None, _overwritten),
    (Trouble.BOUND, binding_constraints),
    (None, extrapolation),
)
