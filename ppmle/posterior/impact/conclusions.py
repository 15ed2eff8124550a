"""The value that each row's conclusion is held against, and whether the priors change it."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import warn
from ppmle.fitting.quantities.nulls import crosses, default_nulls
from ppmle.fitting.quantities.selection import Selection
from ppmle.inference.hypotheses.significance import NullValues, given_nulls
from ppmle.posterior.impact.marginals import Marginal, standard_error
from ppmle.posterior.priors.baseline import Baseline
from ppmle.problem.functions.quantity import Quantity
from ppmle.text.wording import listing


def null_values(chosen: Selection, null: NullValues, lifted: Baseline | None) -> Vector:
    """NaN for a row that cannot cross its null, even with the priors' bounds lifted."""
    given = given_nulls(chosen.layout, null)
    nulls = np.concatenate([_crossed(*pair, lifted) for pair in chosen.split(given)])
    if isinstance(null, dict) and (lacking := np.isnan(nulls) & ~np.isnan(given)).any():
        warn(
            f"There is no conclusion about {listing(compress(chosen.labels, lacking))}: it cannot "
            "lie on both sides of that null value."
        )
    return nulls


def _crossed(quantity: Quantity, given: Vector, lifted: Baseline | None) -> Vector:
    quantity, is_given = _unbounded(quantity, lifted), ~np.isnan(given)
    has_function = quantity.whole is not None and not (quantity.is_parameter or quantity.is_random)
    values = np.where(is_given, given, 0.0)
    if has_function and lifted:
        problem, solution = lifted.problem, lifted.solution
        is_crossed = crosses(quantity.function, values, is_given, problem, solution)
        usual = np.nan if is_given.all() else default_nulls(quantity, problem, solution)
        return np.where(is_given, np.where(is_crossed, given, np.nan), usual)
    if quantity.null is not None:
        values = np.where(is_given, given, quantity.null)
    return np.where((quantity.lower < values) & (values < quantity.upper), values, np.nan)


def _unbounded(quantity: Quantity, lifted: Baseline | None) -> Quantity:
    """With the range that it has once the bounds are lifted; for a function, a wider one."""
    if lifted is None:
        return quantity
    space, box = lifted.problem.space, lifted.problem.box
    if np.array_equal([box.lower, box.upper], space.box) or quantity.is_random:
        return quantity
    if not quantity.is_parameter:
        everywhere = np.full(quantity.size, np.inf)
        return replace(quantity, lower=-everywhere, upper=everywhere)
    if not space.parameter(quantity.name).is_plain:
        return quantity
    own = space.slices[quantity.name].start + quantity.positions
    return replace(quantity, lower=box.lower[own], upper=box.upper[own])


def side(limits: Iterable[float], null: float) -> int | None:
    """Which side of the null an interval is on: 0 if both, and None if that is unknown."""
    lower, upper = limits
    if lower > null or upper < null:
        return 1 if lower > null else -1
    return None if np.isnan([lower, upper, null]).any() else 0


def clear_side(marginal: Marginal, null: float, z: float, multiple: float) -> int | None:
    """The side of the interval that spans ±z; None if Monte Carlo error could change it."""
    score = float(marginal.score(null))
    error = standard_error(marginal.errors(float(marginal.value_at(np.copysign(z, score)))))
    is_clear = marginal.is_whole or abs(abs(score) - z) > multiple * error
    return side(marginal.reported(np.array([-z, z])), null) if is_clear else None
