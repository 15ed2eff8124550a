"""A test of each chosen element against one value, which agrees with that element's interval."""

from collections.abc import Mapping, Sequence
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.nulls import crosses, default_nulls
from ppmle.fitting.quantities.selection import Selected, layout_of
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.cutoffs import has_normal_root
from ppmle.inference.intervals.targets import handing_over, targets_of
from ppmle.inference.intervals.wald import critical_z, wald_z
from ppmle.model.labels import names_before_labels, owner_of
from ppmle.optimize.profile import Profile
from ppmle.remarks import warn
from ppmle.text.wording import listing, suggestion

type NullValues = Mapping[Any, Any] | float | None

# How far z can be from the critical value at a profile limit.
_ACCURACY = 0.01


def null_values(fit: Fit, chosen: Sequence[Selected], null: NullValues) -> Vector:
    """The value that each element is tested at; NaN if it cannot lie on both sides of any."""
    layout, given = layout_of(chosen), _given(chosen, null)
    found = []
    for part in chosen:
        own = given[layout.slices[part.field.name]]
        is_given = ~np.isnan(own)
        values = np.where(is_given, own, np.nan if is_given.all() else _default(fit, part))
        is_inside = (part.lower < values) & (values < part.upper) & (not part.is_random)
        if part.function is not None and is_given.any():
            function, engine = part.function.picked(part.positions), fit.engine("A test")
            is_inside &= ~is_given | crosses(function, values, is_inside & is_given, *engine)
        found.append(np.where(is_inside & (part.estimates.se != 0), values, np.nan))
    nulls = np.concatenate(found)
    if isinstance(null, Mapping) and (lacking := np.isnan(nulls) & ~np.isnan(given)).any():
        warn(
            f"There is no p-value for {listing(compress(layout.labels, lacking))}: it is fixed or "
            "random, or cannot lie on both sides of that null value. For a value on the edge of "
            "a range, use lr_test."
        )
    return nulls


def z_statistics(fit: Fit, chosen: Sequence[Selected], nulls: Vector, ci_kind: str) -> Vector:
    """Each is beyond the critical value just if that kind of confidence set excludes the null."""
    if ci_kind == "profile":
        return _signed_roots(fit, chosen, nulls)
    columns = [(p.estimates.value, p.estimates.se, p.lower, p.upper) for p in chosen]
    value, se, lower, upper = np.hstack(columns)
    return wald_z(value, se, lower, upper, nulls)


def without_contradictions(
    z: Vector, nulls: Vector, limits: Matrix, ci_prob: float, labels: Sequence[str]
) -> Vector:
    """NaN where a null outside the interval fits well, as it can if a mixture's labels swap."""
    is_outside = (nulls < limits[:, 0]) | (nulls > limits[:, 1])
    if (is_lost := is_outside & (np.abs(z) < critical_z(ci_prob) - _ACCURACY)).any():
        warn(
            f"There is no p-value for {listing(compress(labels, is_lost))}: the null value is "
            "outside the interval, but fits well near another maximum or with the labels swapped."
        )
    return np.where(is_lost, np.nan, z)


def _given(chosen: Sequence[Selected], null: NullValues) -> Vector:
    layout = layout_of(chosen)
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


def _default(fit: Fit, part: Selected) -> Vector:
    if part.function is not None:
        function = part.function.picked(part.positions)
        return default_nulls(function, part.lower, part.upper, *fit.engine("A test"))
    if not part.is_parameter and fit.stored is not None:
        saved = fit.stored.deterministics.get(part.field.name)
        if saved is not None and saved.null is not None:
            return saved.null[part.positions]
    return np.zeros(part.field.size)


def _signed_roots(fit: Fit, chosen: Sequence[Selected], nulls: Vector) -> Vector:
    problem, solution = fit.engine("A likelihood ratio")
    targets, inflation = targets_of(fit, chosen)
    z = np.full(nulls.size, np.nan)
    for k in np.flatnonzero(np.isfinite(nulls + solution.loglik) & (inflation > 0)):
        target = targets[k]
        if not has_normal_root(problem, solution, target.function):
            continue
        with handing_over(fit, f"The profile of {target.label}"), np.errstate(all="ignore"):
            profile = Profile(problem.objective, solution, [target])
            height = profile.at(nulls[[k]])
        if height.is_certain and height.loglik > -np.inf and not height.loses_parameter:
            sign = np.sign(profile.origin.values[0] - nulls[k])
            z[k] = sign * np.sqrt(2 * max(solution.loglik - height.loglik, 0)) / inflation[k]
    return z
