"""The order in which a verdict takes up the rows: effects before intercepts, and scales last."""

import numpy as np

from ppmle.fitting.quantities.selection import Selection
from ppmle.inference.hypotheses.significance import NullValues, given_nulls
from ppmle.model.support import charts
from ppmle.posterior.impact.judgement import Judgement
from ppmle.posterior.impact.scales import SOME, STRONG, UNKNOWN
from ppmle.posterior.priors.baseline import Baseline
from ppmle.posterior.priors.lifting import linked_alone, multiplies_data
from ppmle.problem.functions.quantity import Quantity

_EFFECT, _LOCATION, _SCALE = range(3)
_DECIMALS = 2  # Sizes that agree to these are equal, and the first such row leads.


def ranking(
    chosen: Selection, judgement: Judgement, lifted: Baseline | None, null: NullValues
) -> tuple[int, ...]:
    """The rows that the priors affect come first, and of those any whose conclusion changes."""
    table, changed = judgement.table, set(judgement.changed)
    roles = _roles(chosen, table["null"].notna().to_numpy(), lifted)
    if isinstance(null, dict):
        roles[~np.isnan(given_nulls(chosen.layout, null))] = _EFFECT - 1
    groups = [0 if x in (SOME, STRONG) else 1 if x == UNKNOWN else 2 for x in table["impact"]]
    sizes = np.round(judgement.sizes, _DECIMALS) * np.equal(groups, 0)
    is_finite = ~np.isinf(chosen.mle)

    def rank(k: int) -> tuple[int, int, bool, bool, float]:
        return groups[k], roles[k], k not in changed, is_finite[k], -sizes[k]

    return tuple(sorted(range(chosen.size), key=rank))


def _roles(chosen: Selection, has_null: np.ndarray, lifted: Baseline | None) -> np.ndarray:
    if lifted is None:
        return np.where(has_null, _EFFECT, _SCALE)
    problem = lifted.problem
    is_scale, slopes = problem.box.bounded | linked_alone(problem), multiplies_data(problem)
    scales = {name for name, where in problem.space.slices.items() if is_scale[where].any()}
    scales -= {
        p.name
        for p in problem.space.parameters
        if np.isinf(p.chart.limits).all() and not p.is_plain
    }

    # A packed factor's elements mean little to a reader.
    factors = problem.space.with_chart(charts.CholeskyFactor)

    def role(quantity: Quantity, is_signed: np.ndarray) -> np.ndarray:
        name = quantity.name
        if quantity.is_parameter and problem.space.parameter(name) in factors:
            return np.full(quantity.size, _SCALE + 1)
        if quantity.is_parameter:
            own = _SCALE if name in scales else _EFFECT if name in slopes else _LOCATION
            return np.full(quantity.size, own)
        used = (
            problem.declared.free_names_in(name) if name in problem.declared.deterministics else []
        )
        # Another form of one scale is a scale, unless the model has nothing else.
        if len(used) == 1 and used[0] in scales and len(problem.space.slices) > 1:
            return np.full(quantity.size, _SCALE)
        return np.where(is_signed, _EFFECT, _LOCATION)

    return np.concatenate([role(*pair) for pair in chosen.split(has_null)])
