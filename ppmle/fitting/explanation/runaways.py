"""Findings of estimates that run off to infinity, and of the observations that cause it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.findings import Finding
from ppmle.fitting.explanation.diagnosis import Diagnosis
from ppmle.optimize.troubles import Trouble
from ppmle.problem.problem import Problem
from ppmle.text.wording import counted, listing

_MANY = 10  # A variable with this many infinite elements may be a sample of effects.
# In log-likelihood: enough to show in an information criterion's printed digits.
_NOTABLE_EXTRAPOLATION = 1e-2
_CERTAIN = 1e-7  # A probability whose logarithm is this near to 0 counts as 1.


def runaway(diagnosis: Diagnosis) -> Iterator[Finding]:
    value = diagnosis.estimates.value
    running = diagnosis.elements(Trouble.RUNAWAY) & ~np.isfinite(value)
    if not running.any():
        return
    idle = diagnosis.elements(Trouble.IDLE) & np.isnan(value)
    names, signed = diagnosis.labels(running), running & np.isinf(value)
    how = diagnosis.values(signed, "goes to") if signed.any() else "a combination of them grows"
    has = "has no finite estimate" if len(names) == 1 else "have no finite estimates"
    rest = " The other estimates stand." if np.isfinite(diagnosis.estimates.se).any() else ""
    if idle.any():
        rest = f" That leaves {listing(diagnosis.labels(idle))} undetermined.{rest}"
    advice = "Use ppmle.confint(fit) for a one-sided interval"
    if reason := _perfect_rows(diagnosis):
        kind, reason = "separation", f", because {reason} (separation)"
        advice += ', or penalty="firth" for a finite estimate'
    else:
        kind, advice = "divergence", f"{advice}, or fit the simpler model that is the limit"
    layout = diagnosis.problem.space.layout
    if many := [name for name, at in layout.slices.items() if running[at].sum() >= _MANY]:
        advice += f". If {listing(many)} is a sample of effects, pass latent={many!r}"
    yield Finding(
        kind,
        diagnosis.labels(running | idle),
        f"{listing(names)} {has}: the likelihood keeps rising as {how}{reason}.{rest} {advice}.",
    )


def _perfect_rows(diagnosis: Diagnosis) -> str:
    """Which discrete observations the limit predicts with certainty."""
    solution = diagnosis.solution
    try:
        perfect = perfect_spans(diagnosis.problem, solution.point, solution.path[0][0])
    except ModelError:
        return ""
    for name, seen in perfect.items():
        count = counted(seen.size, "observation")
        if seen.is_constant:
            return f"the {count} concerned all have {name} = {seen.lowest:g}"
        return f"{count} of {name} can be predicted perfectly"
    return ""


def no_variation(diagnosis: Diagnosis) -> Iterator[Finding]:
    if diagnosis.solution.is_regular:
        return
    for name, seen in observed_spans(diagnosis.problem).items():
        if seen.size > 1 and seen.is_constant:
            yield Finding(
                "no_variation",
                diagnosis.labels(diagnosis.estimates.is_undefined),
                f"All {seen.size:,} observations of {name} equal {seen.lowest:g}. Data "
                "with no variation cannot show a spread or an effect; check that the right "
                "column was given.",
            )


def extrapolation(diagnosis: Diagnosis) -> Iterator[Finding]:
    if (rest := diagnosis.solution.extrapolated) > _NOTABLE_EXTRAPOLATION:
        yield Finding(
            "approximation",
            (),
            f"The likelihood cannot be computed all the way to its limit, so the last "
            f"{rest:.2g} of the log-likelihood is extrapolated. Fit the limiting model for an "
            "exact value.",
        )


class Span(NamedTuple):
    """How many values there are, with the lowest and the highest."""

    size: int
    lowest: float
    highest: float

    @property
    def is_constant(self) -> bool:
        return self.lowest == self.highest


def observed_spans(problem: Problem) -> dict[str, Span]:
    return _merged(problem.blocks.map(lambda block: _observed(block.problem)))


def perfect_spans(problem: Problem, x: Vector, start: Vector) -> dict[str, Span]:
    """The observations that are certain at ``x``, and were not at the start.

    Raises ``ModelError`` if the likelihood has no rows.
    """
    return _merged(problem.blocks.map(lambda block: _perfect(block.problem, x, start)))


def _observed(problem: Problem) -> dict[str, Span]:
    graph = problem.graph
    return {t.name: _span(graph.data[t.observed]) for t in graph.terms if t.observed is not None}


def _perfect(problem: Problem, x: Vector, start: Vector) -> dict[str, Span]:
    latents = problem.latents
    graph, terms = latents.graph, latents.graph.terms
    now, before = latents.pointwise(x), latents.pointwise(start)
    ends = np.cumsum([term.n_rows for term in terms])
    if now.size != ends[-1]:
        return {}
    perfect = np.split((np.abs(now) < _CERTAIN) & (before != now), ends[:-1])
    return {
        term.name: _span(np.ravel(graph.data[term.observed])[rows])
        for term, rows in zip(terms, perfect, strict=True)
        if rows.any() and term.observed is not None and term.observed_shape == term.shape
    }


def _span(values: Array) -> Span:
    return Span(np.size(values), float(np.min(values)), float(np.max(values)))


def _merged(parts: Iterable[dict[str, Span]]) -> dict[str, Span]:
    merged: dict[str, Span] = {}
    for name, (size, low, high) in (item for part in parts for item in part.items()):
        known = merged.get(name, Span(0, low, high))
        merged[name] = Span(known.size + size, min(known.lowest, low), max(known.highest, high))
    return merged
