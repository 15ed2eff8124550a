"""A test of each chosen element against one value, which agrees with that element's interval."""

from collections.abc import Mapping, Sequence
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from ppmle.arguments import critical_t
from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError, warn
from ppmle.fitting.quantities.nulls import crosses, default_nulls
from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.wald import Statistics
from ppmle.model.labels import names_before_labels, owner_of
from ppmle.model.layout import Layout
from ppmle.problem.functions.quantity import Quantity
from ppmle.text.wording import listing, suggestion

type NullValues = Mapping[Any, Any] | float | None

_ACCURACY = 0.005  # The share by which t can miss its critical value at a profile limit.


def null_values(chosen: Selection, null: NullValues) -> Vector:
    """The value that each element is tested at; NaN if it cannot lie on both sides of any."""
    given = given_nulls(chosen.layout, null)
    nulls = np.concatenate([_testable(chosen.fit, *pair) for pair in chosen.split(given)])
    if isinstance(null, Mapping) and (lacking := np.isnan(nulls) & ~np.isnan(given)).any():
        warn(
            f"There is no p-value for {listing(compress(chosen.labels, lacking))}: it is fixed or "
            "random, or cannot lie on both sides of that null value. For a value on the edge of "
            "a range, use lr_test."
        )
    return nulls


def without_contradictions(
    tests: Statistics, nulls: Vector, limits: Matrix, ci_prob: float, labels: Sequence[str]
) -> Statistics:
    """NaN where a null outside the interval fits well, as it can if a mixture's labels swap."""
    is_outside = (nulls < limits[:, 0]) | (nulls > limits[:, 1])
    is_accepted = np.abs(tests.t) < critical_t(ci_prob, tests.df) * (1 - _ACCURACY)
    if (is_lost := is_outside & is_accepted).any():
        warn(
            f"There is no p-value for {listing(compress(labels, is_lost))}: the null value is "
            "outside the interval, but fits well near another maximum or with the labels swapped."
        )
    return tests._replace(t=np.where(is_lost, np.nan, tests.t))


def given_nulls(layout: Layout, null: NullValues) -> Vector:
    """The argument ``null`` as a value for each element, or NaN."""
    if null is None or (isinstance(null, Real) and np.isfinite(float(null))):
        return np.full(layout.size, np.nan if null is None else null, dtype=float)
    if not isinstance(null, Mapping):
        raise ModelError(f"null takes a number, or a dict from names to values, not {null!r}.")
    named = names_before_labels(null, layout.names)
    for key in named:
        if owner_of(key, layout.names) is None:
            hint = suggestion(key, layout.names)
            raise ModelError(f"null: {key!r} is not among the rows of the table. {hint}")
    return layout.fill(np.full(layout.size, np.nan), named, "null")


def _testable(fit: Fit, quantity: Quantity, given: Vector) -> Vector:
    """The given values, or else the usual ones, where the quantity can lie on both sides."""
    values, is_given = given, ~np.isnan(given)
    if quantity.is_random:
        return np.full(quantity.size, np.nan)
    if not is_given.all():
        if (usual := quantity.null) is None:
            usual = default_nulls(quantity, *fit.require_model("A test"))
        values = np.where(is_given, given, usual)
    is_inside = (quantity.lower < values) & (values < quantity.upper)
    # A parameter takes every value in its range, but a function's range may be only a bound.
    if is_given.any() and quantity.whole and not quantity.is_parameter:
        problem, solution = fit.require_model("A test")
        asked = is_inside & is_given
        is_inside &= ~is_given | crosses(quantity.function, values, asked, problem, solution)
    return np.where(is_inside & (quantity.estimates.se != 0), values, np.nan)
