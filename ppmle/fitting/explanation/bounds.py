"""Findings of estimates that a bound or a constraint holds."""

from collections.abc import Iterator

import numpy as np

from ppmle.arrays import Mask
from ppmle.findings import Finding
from ppmle.fitting.explanation.diagnosis import Diagnosis
from ppmle.fitting.quantities.estimates import tied
from ppmle.model.labels import name_of
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.optimize.troubles import Trouble
from ppmle.text.wording import listing
from ppmle.tolerances import NEGLIGIBLE_LOGLIK

_STEP_PAST = 1e-4  # A step past a bound is at most this share of the way travelled.
# The log-likelihood must gain more than this by that step, or the gain may be rounding.
_LEAST_RISE = 1e-10
_MATRIX_CHARTS = (charts.CholeskyFactor, charts.CorrelationFactor, charts.CovarianceMatrix)


def on_bounds(diagnosis: Diagnosis) -> Iterator[Finding]:
    space, value = diagnosis.problem.space, diagnosis.estimates.value
    held = diagnosis.elements(Trouble.BOUND, Trouble.RUNAWAY) | tied(space, value)
    held &= diagnosis.estimates.is_undefined & np.isfinite(value)
    on_bound = np.isin(np.arange(space.size), diagnosis.solution.on_bounds)
    for parameter in space.parameters:
        own, where = np.zeros(value.size, dtype=bool), space.slices[parameter.name]
        own[space.layout.slices[parameter.name]] = True
        runs = np.isinf(diagnosis.solution.limit[where]).any() and np.isfinite(value[own]).all()
        if on_bound[where].any() or runs:
            named = own & held if (own & held).any() else own
            yield Finding(
                "boundary",
                diagnosis.labels(named),
                f"{_which_bound(diagnosis, parameter, named)} No standard error applies there, and "
                "the others treat it as known. ppmle.confint(fit) gives a valid interval.",
            )


def binding_constraints(diagnosis: Diagnosis) -> Iterator[Finding]:
    x, conditions = diagnosis.solution.point, diagnosis.problem.conditions
    for row in diagnosis.solution.binding:
        yield Finding(
            "boundary",
            diagnosis.labels(diagnosis.moved_by(np.flatnonzero(conditions.slopes(x)[row]))),
            f"The constraint {conditions.labels[row]} binds. The standard errors treat it as "
            "an equality; ppmle.confint(fit) gives intervals that do not.",
        )


def _which_bound(diagnosis: Diagnosis, parameter: Parameter, named: Mask) -> str:
    name, chart, facts = parameter.name, parameter.chart, diagnosis.values(named, "=")
    if isinstance(chart, charts.Ordered):
        return f"The order binds at {facts}: the data would rather reverse it."
    if isinstance(chart, _MATRIX_CHARTS):
        return (
            f"The estimate {facts} makes the matrix singular: a standard deviation is 0, or a "
            "correlation is ±1."
        )
    if isinstance(chart, charts.Interval | charts.MovingInterval):
        if _has_given_bounds(diagnosis, named):
            return f"The estimate {facts} is on a bound given in bounds=."
        if together := _reached_together(diagnosis, named):
            return (
                f"The estimate {facts} is a limit that is reached together with "
                f"{listing(together)}, so the best model is a limit of yours."
            )
        if _rises_past(diagnosis, diagnosis.problem.space.slices[name]):
            return (
                f"The estimate {facts} is on a bound that only its "
                f"{diagnosis.problem.declared.prior_name(name)} prior sets, and the likelihood is "
                f'higher beyond it. To lift the bound, use bounds={{"{name}": (None, None)}}.'
            )
    return f"The estimate {facts} is on the edge of the values that it can take."


def _has_given_bounds(diagnosis: Diagnosis, named: Mask) -> bool:
    """Whether all their bounds came from bounds=, and not from a prior."""
    layout, keys = diagnosis.problem.space.layout, diagnosis.problem.options.bounds or ()
    given = {k for key in keys for k in layout.locate(name_of(key))}
    return given.issuperset(np.flatnonzero(named))


def _reached_together(diagnosis: Diagnosis, named: Mask) -> tuple[str, ...]:
    """The other elements that must move if these are to reach their bound."""
    coordinate, flat = diagnosis.problem.space.coordinate_of, diagnosis.solution.flat
    ridges = flat[:, flat[coordinate[named & (coordinate >= 0)]].any(axis=0)]
    running = diagnosis.elements(Trouble.BOUND, Trouble.RUNAWAY)
    return diagnosis.labels(running & ~named & (coordinate >= 0) & ridges[coordinate].any(axis=1))


def _rises_past(diagnosis: Diagnosis, where: slice) -> bool:
    """Whether the likelihood exists, and is higher, just past these coordinates' bounds."""
    box, x = diagnosis.problem.box, diagnosis.solution.point
    # The centre is one unit from a bound, so in large units the search's start sets the scale.
    reach = np.maximum(np.abs(x - box.centre), np.abs(x - diagnosis.solution.path[0][0]))
    outward = np.zeros(x.size)
    outward[where] = (box.touching(x) * np.sign(x - box.centre) * reach)[where]
    score = abs(float(np.nan_to_num(diagnosis.problem.likelihood.score(x)) @ outward))
    beyond = x + outward * min(_STEP_PAST, NEGLIGIBLE_LOGLIK / score) if score else x
    return diagnosis.problem.likelihood.value(beyond) > diagnosis.solution.loglik + _LEAST_RISE
