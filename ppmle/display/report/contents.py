"""The estimates, intervals and profiles that the parts of a report share, as time allows."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ppmle.arrays import Matrix, Vector
from ppmle.deadline import Deadline
from ppmle.display.groups import GroupEffects, group_effects
from ppmle.display.plots.curve import ProfileCurve, curve_of
from ppmle.display.plots.observations import ObservedVariable, responses
from ppmle.display.plots.shrinkage import vector_names
from ppmle.display.report.blocks import attempt
from ppmle.display.sources import Results
from ppmle.display.summary import summary
from ppmle.fitting.quantities.selection import Selection, VarNames, select, select_readable
from ppmle.fitting.result import Fit
from ppmle.inference.higher_maximum import HigherMaximumError
from ppmle.inference.hypotheses.significance import NullValues
from ppmle.inference.intervals.adjusted import fallback_notes
from ppmle.inference.intervals.kinds import PREFERRED, IntervalKind, interval_kind
from ppmle.posterior.impact.scales import IMPACTS
from ppmle.posterior.result import Comparison
from ppmle.problem.functions.quantity import Quantity
from ppmle.progress import Advance
from ppmle.text.wording import listing

MOST_INTERVALS = 40
MOST_CURVES = 12
_MOST_OF_A_VECTOR = 3
# About how many evaluations of the information a profile interval and a profile curve take.
_INTERVAL_EVALUATIONS, _CURVE_EVALUATIONS = 25, 70
_INTERVALS_SHARE = 0.6  # Intervals stop at this share of the time. The rest is kept for plots.


class TimeBudget:
    """The seconds that a report may take, counted from now."""

    def __init__(self, max_seconds: float, advance: Advance) -> None:
        self.advance = advance
        self._max_seconds, self._started = max_seconds, time.monotonic()
        # The seconds that evaluations of the information took.
        self._timings: list[float] = []

    def deadline(self, share: float = 1.0) -> Deadline:
        """The moment at which this share of the time has gone."""
        message = f"There was not time within the limit of {self._max_seconds:g} seconds."
        return Deadline(self._started + share * self._max_seconds, message)

    @contextmanager
    def profiling(
        self, fit: Fit, evaluations: int, work: str, share: float = 1.0
    ) -> Iterator[None]:
        """Begin only if so many evaluations of the information fit in, and stop when time is up."""
        problem, solution = fit.require_model("A profile likelihood")
        deadline = self.deadline(share)
        deadline.check()
        self.advance(work)
        # The first evaluation may include work that is done only once.
        while len(self._timings) < 2 and sum(self._timings) < self._max_seconds / 10:
            before = time.monotonic()
            problem.likelihood.expand(solution.point)
            self._timings.append(time.monotonic() - before)
        deadline.check(evaluations * min(self._timings))
        with deadline.enforced():
            yield


@dataclass(frozen=True, eq=False)
class Contents:
    """``higher_maxima`` collects the errors of any profile that rose above the fit."""

    results: Results
    var_names: VarNames
    seed: int
    budget: TimeBudget
    null: NullValues = None
    higher_maxima: list[HigherMaximumError] = field(default_factory=list)
    # By label, why an interval is the plain profile's; empty if it is adjusted.
    _unadjusted: dict[str, str] = field(default_factory=dict, init=False)

    @cached_property
    def elements(self) -> list[Quantity]:
        return select(self.results.fit, self.var_names).elements

    @cached_property
    def kind(self) -> IntervalKind:
        """The kind of interval to refit for: a comparison's, if that refits, or else the usual."""
        kind = interval_kind(self.results.first.ci_kind) if self.results.first else PREFERRED
        return kind if kind.needs_refits else PREFERRED

    @property
    def quick_kind(self) -> IntervalKind:
        return self.kind.without_refits(self.results.fit)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The estimates, with the intervals and tests that need no refits."""
        fit, level = self.results.fit, self.results.ci_prob
        kind = self.quick_kind.name
        return summary(fit, self.var_names, ci_prob=level, ci_kind=kind, null=self.null)

    @cached_property
    def leader(self) -> Comparison:
        """The comparison in which the priors did most: to a conclusion, if they changed any."""

        def weight(each: Comparison) -> tuple[bool, int, bool]:
            has_null = pd.notna(each.table["null"].iloc[each.ranking[0]])
            return bool(each.changes), IMPACTS.index(each.impact), bool(has_null)

        return max(self.results.comparisons.values(), key=weight)

    @cached_property
    def chief_rows(self) -> list[int]:
        """The comparisons' rows in the verdict's order, less those that would crowd out others.

        Those are all but a few of a long vector, and a packed Cholesky factor, which says less
        plainly what its standard deviations say.
        """
        leader, taken, kept = self.leader, Counter[str](), list[int]()
        for k in leader.ranking:
            taken[name := leader.chosen.elements[k].name] += 1
            is_packed = bool(kept) and f"{name}_stds" in leader.draws
            if not (is_packed or (name in leader.vectors and taken[name] > _MOST_OF_A_VECTOR)):
                kept.append(k)
        return kept

    @property
    def other_rows(self) -> list[int]:
        chief = set(self.chief_rows)
        return [k for k in self.leader.ranking if k not in chief]

    @cached_property
    def effects(self) -> list[GroupEffects]:
        """Those of the groups. A vector of coefficients has a plot of its own."""
        vectors = vector_names(self.results)
        return [each for each in group_effects(self.results) if each.variable not in vectors]

    @cached_property
    def responses(self) -> list[ObservedVariable]:
        return responses(self.results.fit)

    @cached_property
    def ranked(self) -> list[int]:
        """The elements' positions, the most interesting first.

        Those that a finding names lead, then the comparison's leading rows, and then those of small
        variables.
        """
        named = {label for finding in self.results.fit.findings for label in finding.parameters}
        sizes = Counter(element.name for element in self.elements)
        places: dict[str, int] = {}
        if self.results.comparisons:
            labels = self.leader.table.index[[*self.chief_rows, *self.other_rows]]
            places = {label: place for place, label in enumerate(labels)}

        def rank(k: int) -> tuple[bool, bool, int, int]:
            e = self.elements[k]
            return e.is_fixed, e.label not in named, places.get(e.label, len(places)), sizes[e.name]

        return sorted(range(len(self.elements)), key=rank)

    def leading(self, count: int) -> list[int]:
        """The positions of the most interesting elements, in the table's order."""
        return sorted(self.ranked[:count])

    @cached_property
    def profile_limits(self) -> dict[int, Vector | str]:
        """By position, an interval or why there is none. A comparison may have some already."""
        known = self.results.known_limits(self.kind)
        found: dict[int, Vector | str]
        found = {k: known[e.label] for k, e in enumerate(self.elements) if e.label in known}
        for k in self.ranked[:MOST_INTERVALS]:
            if k not in found:
                found[k] = attempt(partial(self._interval, self.elements[k]), self.higher_maxima)
        return found

    @cached_property
    def curves(self) -> dict[int, ProfileCurve | str]:
        positions = [k for k in self.ranked[:MOST_CURVES] if not self.elements[k].is_fixed]
        found = {k: attempt(partial(self._curve, k), self.higher_maxima) for k in positions}
        return dict(sorted(found.items()))

    @cached_property
    def limits(self) -> Matrix:
        """The interval from refits where there is one, and otherwise the summary's."""
        limits = self.summary.iloc[:, 2:4].to_numpy().copy()
        for k, ends in self.profile_limits.items():
            limits[k] = limits[k] if isinstance(ends, str) else ends
        return limits

    @property
    def interval_name(self) -> str:
        """The kind or kinds of the leading ``limits``."""
        shown = (k for k in self.leading(MOST_INTERVALS) if not self.elements[k].is_fixed)
        profiled = list(map(self.is_profiled, shown))
        slow, quick = self.kind.label, self.quick_kind.label
        return slow if all(profiled) else f"{slow} or {quick}" if any(profiled) else quick

    @property
    def unadjusted(self) -> tuple[str, ...]:
        """Why some of the intervals that were worked out here are plain profiles."""
        return fallback_notes(list(self._unadjusted), list(self._unadjusted.values()))

    def is_profiled(self, k: int) -> bool:
        return not isinstance(self.profile_limits.get(k, ""), str)

    def reasons(self, found: dict, opening: str) -> list[str]:
        """One line for each reason why some elements have no result."""
        labels: dict[str, list[str]] = {}
        for k, reason in sorted(found.items()):
            if isinstance(reason, str):
                labels.setdefault(reason, []).append(self.elements[k].label)
        return [f"{opening} {listing(some, 4)}. {reason}" for reason, some in labels.items()]

    def _interval(self, element: Quantity) -> Vector:
        if element.is_fixed:
            return np.full(2, element.mle)
        fit, level, work = self.results.fit, self.results.ci_prob, f"interval of {element.label}"
        with self.budget.profiling(fit, _INTERVAL_EVALUATIONS, work, _INTERVALS_SHARE):
            found = self.kind.explained(Selection(fit, [element]), level, None, False)
        self._unadjusted[element.label] = found.reasons[0]
        return found.limits[0]

    def _curve(self, k: int) -> ProfileCurve | str:
        fit, element = self.results.fit, self.elements[k]
        with self.budget.profiling(fit, _CURVE_EVALUATIONS, f"profile of {element.label}"):
            curve = curve_of(fit, element, 11, self.results.ci_prob)
        return f"It has {curve}." if isinstance(curve, str) else curve


def default_rows(results: Results) -> list[str]:
    """The parameters, and each Deterministic of the fit that every comparison tabulates whole."""
    fit, rows = results.fit, [each.table["mle"] for each in results.comparisons.values()]
    names = [
        key
        for shown in select_readable(fit, sums=False)
        for key in ([shown.name] if shown.size == shown.variable.size else shown.labels)
    ]
    if results.first is None or not fit.has_model:
        return names
    drawn = results.first.draws
    for name in (name for name in fit.deterministic_names if name in drawn and name not in names):
        own = select(fit, name)
        compared = (mle[mle.index.isin(own.labels)].to_numpy() for mle in rows)
        if all(np.array_equal(mle, own.mle, equal_nan=True) for mle in compared):
            names.append(name)
    return names
