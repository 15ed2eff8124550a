"""Turns a diagnosis into a status and findings, in the user's own names."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from ppmle.arrays import Indices, Mask, axes
from ppmle.errors import ModelError
from ppmle.findings import Finding, Status
from ppmle.fitting.estimable import estimable_functions
from ppmle.fitting.observed_values import observed_spans, perfect_spans
from ppmle.fitting.quantities.estimates import tied
from ppmle.model.data.missing import missing_names
from ppmle.model.labels import name_of
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import CONSEQUENCES, Trouble
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.problem import Problem
from ppmle.text.wording import counted, listing
from ppmle.tolerances import NEGLIGIBLE_LOGLIK

# The other maxima that a finding lists, and the elements that suggest a sample of effects.
_MOST_LISTED, _MANY = 3, 10
# In log-likelihood: enough to show in an information criterion's printed digits.
_NOTABLE_EXTRAPOLATION = 1e-2
# Maxima this near in log-likelihood are mirror images, and their estimates differ if they are this
# many standard errors apart, beyond this share of rounding.
_JUST_AS_HIGH, _APART, _SAME_VALUE = 1e-5, 0.3, 1e-6
# A step past a bound is at most this share of the way from the centre, and is meant to gain at most
# a negligible log-likelihood. It must gain more than rounding does.
_STEP_PAST, _LEAST_RISE = 1e-4, 1e-10
_MATRIX_CHARTS = (charts.CholeskyFactor, charts.CorrelationFactor, charts.CovarianceMatrix)

# The kind of finding and the message, for the troubles that are always put in the same words.
_FIXED_WORDINGS = {
    Trouble.UNBOUNDED: (
        "unbounded",
        "The likelihood has no maximum: it rises without limit as {limits}, where the model gives "
        "some observations an infinite density. Keep away from that edge with bounds= or fixed=, "
        "simplify the model, or rely on the posterior.",
    ),
    Trouble.SINGULAR: (
        "singular",
        "The likelihood has no curvature at its maximum in {names}, so no standard error exists. "
        "Use ppmle.confint(fit) for a profile interval.",
    ),
    Trouble.SUPPORT_BOUNDARY: (
        "boundary",
        "The estimate {values} is on an edge that the data set: any further, and some observation "
        "would be impossible. No standard error applies there, and the others treat it as known.",
    ),
    Trouble.KINK: (
        "kink",
        "The maximum is at a kink of the likelihood in {names}, as with a median, so curvature "
        "gives no standard error and the estimate may not be the only one. Use a profile interval "
        "or the bootstrap.",
    ),
}


@dataclass(frozen=True, eq=False)
class Explanation:
    problem: Problem
    solution: Solution
    estimates: Estimates

    @cached_property
    def _written(self) -> list[tuple[Trouble | None, Finding]]:
        """The findings in the order of printing, each with the trouble that it puts into words."""
        others = [t for t in _FIXED_WORDINGS if t not in (Trouble.UNBOUNDED, Trouble.SINGULAR)]
        wordings = (
            (Trouble.UNBOUNDED, self._in_fixed_words(Trouble.UNBOUNDED)),
            (Trouble.RUNAWAY, self._runaway()),
            (None, self._no_variation()),
            (Trouble.SINGULAR, self._in_fixed_words(Trouble.SINGULAR)),
            (Trouble.RIDGE, self._flat()),
            (Trouble.BOUND, self._bounds()),
            *((trouble, self._in_fixed_words(trouble)) for trouble in others),
            (Trouble.STEP, self._steps()),
            (None, self._several_maxima()),
            (None, self._uninformed()),
            (Trouble.BOUND, self._binding()),
            (None, self._extrapolated()),
        )
        return [(trouble, finding) for trouble, findings in wordings for finding in findings]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*(finding for _, finding in self._written), *self.solution.findings)

    @property
    def status(self) -> Status:
        """The gravest among the troubles that show on the natural scale."""
        found = {CONSEQUENCES[trouble].status for trouble, _ in self._written if trouble}
        if Status.no_maximum in found or self.solution.is_unbounded:
            return Status.no_maximum
        # On a boundary, as with a mixture weight of zero, other parameters lose their meaning.
        # Collinear ones never had any.
        if Status.boundary in found and all(f.kind != "collinearity" for f in self.findings):
            return Status.boundary
        is_identified = Status.unidentified not in found and np.isfinite(self.estimates.value).all()
        return Status.converged if is_identified else Status.unidentified

    @cached_property
    def _natural(self) -> NaturalValues:
        return NaturalValues(self.problem.space)

    def _moved_by(self, coordinates: Indices) -> Mask:
        x = self.solution.point
        return self._natural.jacobian(x, axes(x.size, coordinates)).any(axis=1)

    def _elements(self, *troubles: Trouble) -> Mask:
        """The natural elements that the troubled coordinates move."""
        own, which = self.problem.space.coordinate_of, self.solution.coordinates(*troubles)
        return np.where(own >= 0, np.isin(own, which), self._moved_by(which))

    def _labels(self, elements: Mask) -> tuple[str, ...]:
        return tuple(compress(self.problem.space.layout.labels, elements))

    def _values(self, elements: Mask, verb: str) -> str:
        pairs = zip(self._labels(elements), self.estimates.value[elements], strict=True)
        return listing(f"{label} {verb} {_signed(value)}" for label, value in pairs)

    def _in_fixed_words(self, trouble: Trouble) -> Iterator[Finding]:
        if (elements := self._elements(trouble)).any():
            (kind, text), names = _FIXED_WORDINGS[trouble], self._labels(elements)
            values, limits = self._values(elements, "="), self._values(elements, "tends to")
            message = text.format(names=listing(names), values=values, limits=limits)
            yield Finding(kind, names, message)

    def _runaway(self) -> Iterator[Finding]:
        value = self.estimates.value
        running = self._elements(Trouble.RUNAWAY) & ~np.isfinite(value)
        if not running.any():
            return
        idle = self._elements(Trouble.IDLE) & np.isnan(value)
        names, signed = self._labels(running), running & np.isinf(value)
        how = self._values(signed, "goes to") if signed.any() else "a combination of them grows"
        has = "has no finite estimate" if len(names) == 1 else "have no finite estimates"
        rest = " The other estimates stand." if np.isfinite(self.estimates.se).any() else ""
        if idle.any():
            rest = f" That leaves {listing(self._labels(idle))} undetermined.{rest}"
        advice = "Use ppmle.confint(fit) for a one-sided interval"
        if reason := self._perfect_rows():
            kind, reason = "separation", f", because {reason} (separation)"
            advice += ', or penalty="firth" for a finite estimate'
        else:
            kind, advice = "divergence", f"{advice}, or fit the simpler model that is the limit"
        layout = self.problem.space.layout
        if many := [name for name, at in layout.slices.items() if running[at].sum() >= _MANY]:
            advice += f". If {listing(many)} is a sample of effects, pass latent={many!r}"
        yield Finding(
            kind,
            self._labels(running | idle),
            f"{listing(names)} {has}: the likelihood keeps rising as {how}{reason}.{rest} "
            f"{advice}.",
        )

    def _perfect_rows(self) -> str:
        """Which discrete observations the limit predicts with certainty."""
        try:
            perfect = perfect_spans(self.problem, self.solution.point, self.solution.path[0][0])
        except ModelError:
            return ""
        for name, seen in perfect.items():
            count = counted(seen.size, "observation")
            if seen.is_constant:
                return f"the {count} concerned all have {name} = {seen.lowest:g}"
            return f"{count} of {name} can be predicted perfectly"
        return ""

    def _no_variation(self) -> Iterator[Finding]:
        if self.solution.is_regular:
            return
        for name, seen in observed_spans(self.problem).items():
            if seen.size > 1 and seen.is_constant:
                yield Finding(
                    "no_variation",
                    self._labels(self.estimates.is_undefined),
                    f"All {seen.size:,} observations of {name} equal {seen.lowest:g}. Data "
                    "with no variation cannot show a spread or an effect; check that the right "
                    "column was given.",
                )

    def _flat(self) -> Iterator[Finding]:
        """Lines and ridges, and what is idle with no runaway to explain it."""
        idle = () if any(self._runaway()) else (Trouble.IDLE,)
        flat = self._elements(Trouble.LINE, Trouble.RIDGE, *idle) & np.isnan(self.estimates.value)
        if not flat.any():
            return
        names = self._labels(flat)
        functions, is_collinear = estimable_functions(self.problem, self.solution, flat)
        if (np.count_nonzero(self.solution.flat, axis=0) > 1).any():
            cause = "a change in one can be made up by the others"
            cause += " (collinearity)" if is_collinear else ""
        else:
            cause = f"the likelihood does not change with {'it' if len(names) == 1 else 'them'}"
        known = f" They do determine {listing(functions, 4)}." if functions else ""
        yield Finding(
            "collinearity" if is_collinear else "flat",
            names,
            f"The data cannot determine {listing(names)}: {cause}.{known} Any other estimates "
            "stand. Drop a parameter, or hold one with fixed=; in the posterior, only the prior "
            "decides this.",
        )

    def _bounds(self) -> Iterator[Finding]:
        space, value = self.problem.space, self.estimates.value
        held = self._elements(Trouble.BOUND, Trouble.RUNAWAY) | tied(space, value)
        held &= self.estimates.is_undefined & np.isfinite(value)
        on_bound = np.isin(np.arange(space.size), self.solution.on_bounds)
        for parameter in space.parameters:
            own, where = np.zeros(value.size, dtype=bool), space.slices[parameter.name]
            own[space.layout.slices[parameter.name]] = True
            runs = np.isinf(self.solution.limit[where]).any() and np.isfinite(value[own]).all()
            if on_bound[where].any() or runs:
                named = own & held if (own & held).any() else own
                yield Finding(
                    "boundary",
                    self._labels(named),
                    f"{self._which_bound(parameter, named)} No standard error applies there, and "
                    "the others treat it as known. ppmle.confint(fit) gives a valid interval.",
                )

    def _which_bound(self, parameter: Parameter, named: Mask) -> str:
        name, chart, facts = parameter.name, parameter.chart, self._values(named, "=")
        if isinstance(chart, charts.Ordered):
            return f"The order binds at {facts}: the data would rather reverse it."
        if isinstance(chart, _MATRIX_CHARTS):
            return (
                f"The estimate {facts} makes the matrix singular: a standard deviation is 0, or a "
                "correlation is ±1."
            )
        if isinstance(chart, charts.Interval | charts.MovingInterval):
            if self._has_given_bounds(named):
                return f"The estimate {facts} is on a bound given in bounds=."
            if together := self._arriving_with(named):
                return (
                    f"The estimate {facts} is a limit that is reached together with "
                    f"{listing(together)}, so the best model is a limit of yours."
                )
            if self._rises_past(self.problem.space.slices[name]):
                return (
                    f"The estimate {facts} is on a bound that only its "
                    f"{self.problem.declared.prior_name(name)} prior sets, and the likelihood is "
                    f'higher beyond it. To lift the bound, use bounds={{"{name}": (None, None)}}.'
                )
        return f"The estimate {facts} is on the edge of the values that it can take."

    def _has_given_bounds(self, named: Mask) -> bool:
        """Whether all their bounds came from bounds=, and not from a prior."""
        layout, keys = self.problem.space.layout, self.problem.options.bounds or ()
        given = {k for key in keys for k in layout.locate(name_of(key))}
        return given.issuperset(np.flatnonzero(named))

    def _arriving_with(self, named: Mask) -> tuple[str, ...]:
        """The other elements that must move if these are to reach their bound."""
        coordinate, flat = self.problem.space.coordinate_of, self.solution.flat
        ridges = flat[:, flat[coordinate[named & (coordinate >= 0)]].any(axis=0)]
        running = self._elements(Trouble.BOUND, Trouble.RUNAWAY)
        return self._labels(running & ~named & (coordinate >= 0) & ridges[coordinate].any(axis=1))

    def _rises_past(self, where: slice) -> bool:
        """Whether the likelihood exists, and is higher, just past these coordinates' bounds."""
        box, x = self.problem.box, self.solution.point
        # The centre is one unit from a bound, so in large units the search's start sets the scale.
        reach = np.maximum(np.abs(x - box.centre), np.abs(x - self.solution.path[0][0]))
        outward = np.zeros(x.size)
        outward[where] = (box.touching(x) * np.sign(x - box.centre) * reach)[where]
        score = abs(float(np.nan_to_num(self.problem.likelihood.score(x)) @ outward))
        beyond = x + outward * min(_STEP_PAST, NEGLIGIBLE_LOGLIK / score) if score else x
        return self.problem.likelihood.value(beyond) > self.solution.loglik + _LEAST_RISE

    def _steps(self) -> Iterator[Finding]:
        space = self.problem.space
        for j in self.solution.stepped:
            element = space.coordinate_of == j
            named = element if element.any() else self._elements(Trouble.STEP)
            low, high = self.solution.plateaus.get(int(j), (np.nan, np.nan))
            level = f" Any value from {low:g} to {high:g} fits as well." if low < high else ""
            yield Finding(
                "step",
                self._labels(named),
                f"The likelihood changes in steps with {listing(self._labels(named))}, and the "
                f"best of all the steps was taken.{level if element.any() else ''} It has no "
                "standard error, and the others treat it as known.",
            )

    def _binding(self) -> Iterator[Finding]:
        x, conditions = self.solution.point, self.problem.conditions
        for row in self.solution.binding:
            yield Finding(
                "boundary",
                self._labels(self._moved_by(np.flatnonzero(conditions.slopes(x)[row]))),
                f"The constraint {conditions.labels[row]} binds. The standard errors treat it as "
                "an equality; ppmle.confint(fit) gives intervals that do not.",
            )

    def _extrapolated(self) -> Iterator[Finding]:
        if (rest := self.solution.extrapolated) > _NOTABLE_EXTRAPOLATION:
            yield Finding(
                "approximation",
                (),
                f"The likelihood cannot be computed all the way to its limit, so the last "
                f"{rest:.2g} of the log-likelihood is extrapolated. Fit the limiting model for an "
                "exact value.",
            )

    def _several_maxima(self) -> Iterator[Finding]:
        if len(peaks := self.solution.peaks) < 2:
            return
        points = np.array([self.problem.space.natural(peak.point) for peak in peaks])
        apart = _APART * np.nan_to_num(self.estimates.se)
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
            self._labels(differing),
            f"The likelihood has several maxima. This one, at {peaks[0].loglik:.6g}, was reached "
            f"from {counted(peaks[0].count, 'start')}; others found {listing(parts)}. See "
            "fit.maxima, and search more widely with starts=.",
        )

    def _uninformed(self) -> Iterator[Finding]:
        declared = self.problem.declared
        missing = missing_names(declared.model)
        if names := tuple(rv.name for rv in declared.roles.uninformed if rv.name not in missing):
            yield Finding(
                "unused",
                names,
                f"{listing(names)} {'does' if len(names) == 1 else 'do'} not enter the likelihood, "
                "so the data give no estimate and the fit leaves it out.",
            )


def _signed(value: float) -> str:
    return f"{value:+g}" if np.isinf(value) else f"{value:g}"
