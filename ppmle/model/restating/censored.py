"""Censored values that are written as free variables with a restricted range.

A transform or a constraint sets the range, and nothing else in the model uses the variable. But its
density does not integrate to one over that range, so it leaves the range's probability in the
likelihood.
"""

from collections.abc import Collection, Iterator
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.graph import Variable, ancestors

from ppmle.errors import ModelError
from ppmle.graph.analysis.indicators import margins
from ppmle.graph.analysis.nodes import is_real, operands
from ppmle.graph.evaluation.program import evaluate
from ppmle.model.data.snapshot import Snapshot
from ppmle.model.restating.restated import Change
from ppmle.model.roles import free_variables_in, is_constraint, parents
from ppmle.model.support.transforms import FIXED_BOUNDS, default_steps, kind, kinds, steps_of
from ppmle.text.wording import counted

type Ends = tuple[Variable | float, ...]


def censored_values(model: pm.Model, snapshot: Snapshot, kept: Collection[str]) -> Change | None:
    """The change for the first such variable that is not among those ``kept``."""
    constraints = [potential for potential in model.potentials if is_constraint(model, potential)]
    used = set(ancestors({*model.observed_RVs, *model.potentials} - set(constraints)))
    for rv in model.free_RVs:
        if rv in used or rv.name in kept or not (start := snapshot.starts[rv]).size:
            continue
        # With no parameter in its distribution, the probability is only a constant.
        is_informative = used.intersection(model.free_RVs, ancestors([rv]))
        if is_informative and (limits := list(_ranges(model, rv, constraints))):
            lowers, uppers = zip(*limits, strict=True)
            within = reduce(pt.maximum, lowers), reduce(pt.minimum, uppers)
            term = pt.broadcast_to(_log_probability(model, snapshot, rv, within), start.shape)
            term.name = rv.name
            note = (
                f"{rv.name} is read as {counted(start.size, 'censored observation')}: the "
                "likelihood has the probability of the range that it is kept to."
            )
            ends = evaluate(list(map(pt.as_tensor, within)), snapshot.data)
            ranges = {rv.name: [np.broadcast_to(end, start.shape) for end in ends]}
            return Change(note, dropped=[rv], terms=(term,), censored=ranges)
    return None


def _ranges(model: pm.Model, rv: Variable, constraints: list[Variable]) -> Iterator[Ends]:
    """Each restriction that its distribution does not make itself."""
    given = steps_of(model.rvs_to_transforms[rv])
    if given and kinds(given) != kinds(default_steps(rv)):
        yield _ends(rv, given)
    for potential in (each for each in constraints if rv in parents(model, each)):
        for margin in margins(potential) or [potential]:
            larger, smaller = operands(margin, ps.Sub) or (None, None)
            if rv not in (larger, smaller) or not is_real(rv):
                raise _refusal(rv, f"{potential.name} is no plain bound on continuous values")
            yield (smaller, np.inf) if larger is rv else (-np.inf, larger)


def _log_probability(model: pm.Model, snapshot: Snapshot, rv: Variable, within: Ends) -> Variable:
    lower, upper = ends = [pt.as_tensor(end).astype("float64") for end in within]
    if free_variables_in(model, ends):
        raise _refusal(rv, "its range depends on other variables")
    has_lower, has_upper = (np.isfinite(end) for end in evaluate(ends, snapshot.data))

    def below(value: Variable) -> Variable:
        return pm.logcdf(rv, value, warn_rvs=False)

    def above(value: Variable) -> Variable:
        return pm.logccdf(rv, value, warn_rvs=False)

    try:
        if not has_upper.any() and has_lower.all():
            return above(lower)
        if not has_lower.any() and has_upper.all():
            return below(upper)
        # An infinite end would make the derivatives NaN, even in a branch that is not taken.
        inside = np.asarray(snapshot.starts[rv])
        low = pt.where(has_lower, lower, pt.where(has_upper, upper, inside) - 1)
        high = pt.where(has_upper, upper, low + 1)
        is_left = below(low) < np.log(0.5)
        outer = pt.where(is_left, below(high), above(low))
        between = outer + pt.log1mexp(pt.where(is_left, below(low), above(high)) - outer)
        from_lower = pt.where(has_upper, between, above(low))
        return pt.where(has_lower, from_lower, pt.where(has_upper, below(high), 0.0))
    except NotImplementedError:
        raise _refusal(rv, "PyMC has no distribution function for it") from None


def _ends(rv: Variable, steps: list[Transform]) -> Ends:
    if kind(step := steps[-1]) not in (IntervalTransform, *FIXED_BOUNDS):
        raise _refusal(rv, "its range is no interval")
    if len(steps) > 1:
        raise ModelError(
            f"{rv.name} looks like censored values, but PyMC applies its transform= after its "
            f"{steps[0].name} transform, so the range is not on the scale of the data. Give the "
            "range as default_transform=, or use pm.Censored."
        )
    if isinstance(step, IntervalTransform):
        return step.get_a_and_b(rv.owner.inputs)[:2]
    return FIXED_BOUNDS[kind(step)]


def _refusal(rv: Variable, reason: str) -> ModelError:
    return ModelError(
        f"The model restricts the range of {rv.name}, so the probability of that range is part of "
        f"the likelihood, as for censored values. But {reason}. Use pm.Censored, write that "
        f"probability as a Potential, or remove {rv.name} if it stands for no observation."
    )
