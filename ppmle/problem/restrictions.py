"""The values that ``fixed=``, ``constraints=`` and a test's ``null`` take, put into a problem."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ppmle.arrays import Mask
from ppmle.errors import ModelError
from ppmle.likelihood.vector_function import Coordinates
from ppmle.model.labels import name_of
from ppmle.model.layout import Layout
from ppmle.model.support import charts
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import Conditions, independent_rows, projected
from ppmle.problem.functions.lookup import Lookup
from ppmle.problem.functions.user_functions import quantity_of
from ppmle.problem.problem import Problem
from ppmle.problem.starts import require_in_support
from ppmle.text.wording import listing


@dataclass(frozen=True, eq=False)
class Constraint:
    """A relation between a quantity and a value. See ``Equal``, ``AtLeast`` and ``AtMost``."""

    quantity: Any
    value: Any = 0.0
    name: str | None = None
    sign: ClassVar[str]


class Equal(Constraint):
    """``quantity == value``, for ``constraints=`` or as the null of a test.

    Args:
        quantity: A function of named parameters, such as ``lambda a, b: a * b``; the name or
            label of a parameter or Deterministic; or the weights of a linear combination, such
            as ``{"a": 1, "beta[age]": -2}``. It may have several elements.
        value: One number, or one for each element.
        name: What messages call the quantity.
    """

    sign = "="


class AtLeast(Constraint):
    """``quantity >= value``, for ``constraints=``. The arguments are those of ``Equal``."""

    sign = ">="


class AtMost(Constraint):
    """``quantity <= value``, for ``constraints=``. The arguments are those of ``Equal``."""

    sign = "<="


def listed(given: Any) -> Iterator[Constraint]:
    """A bare function is held at zero, and a dict holds each key at its value."""
    if isinstance(given, Constraint):
        yield given
    elif isinstance(given, list | tuple):
        for item in given:
            yield from listed(item)
    elif hasattr(given, "items"):
        yield from (Equal(key, value) for key, value in given.items())
    elif given is not None:
        yield Equal(given)


def as_conditions(lookup: Lookup, given: Any, argument: str) -> Conditions:
    conditions = Conditions.none()
    for number, constraint in enumerate(listed(given), 1):
        title = constraint.name or _title(constraint.quantity, number)
        quantity = quantity_of(lookup, constraint.quantity, title, argument)
        field, stated = quantity.field, constraint.value
        value = Layout((field,)).fill(np.zeros(field.size), {field.name: stated}, argument)
        if not np.isfinite(value).all():
            raise ModelError(f"{argument}: the value for {field.name} must be finite.")
        endless = np.full(value.size, np.inf)
        pairs = zip(quantity.labels, value, strict=True)
        conditions += Conditions(
            quantity.function,
            -endless if isinstance(constraint, AtMost) else value,
            endless if isinstance(constraint, AtLeast) else value,
            tuple(f"{label} {constraint.sign} {bound:g}" for label, bound in pairs),
        )
    return conditions


def _title(quantity: Any, number: int) -> str:
    if isinstance(quantity, Mapping) and not any(np.ndim(w) for w in quantity.values()):
        terms = [f"{w} {name_of(key)}" for key, w in quantity.items()]
        text = " + ".join(term.removeprefix("1 ") for term in terms)
        return text.replace("+ -1 ", "- ").replace("+ -", "- ")
    if not inspect.isfunction(quantity):
        return f"g{number}"
    name = quantity.__name__ if quantity.__name__.isidentifier() else f"g{number}"
    return f"{name}({', '.join(inspect.signature(quantity).parameters)})"


def with_restrictions(problem: Problem) -> Problem:
    """The problem under the ``fixed`` values and ``constraints`` of its options."""
    fixed, constraints = problem.options.fixed, problem.options.constraints
    if fixed is not None:
        if not hasattr(fixed, "items"):
            raise ModelError(f"fixed takes a dict from names to values, not {fixed!r}.")
        problem = restricted(Lookup(problem), fixed, "fixed")
    if constraints is None:
        return problem
    lookup = Lookup(problem)
    stated = as_conditions(lookup, constraints, "constraints").labels
    notes = (f"Constraints: {listing(stated)}.",) if stated else ()
    return replace(restricted(lookup, constraints, "constraints"), notes=problem.notes + notes)


def restricted(lookup: Lookup, given: Any, argument: str) -> Problem:
    """Values of coordinates go into the box, and all else into the problem's conditions."""
    problem, is_values = lookup.problem, hasattr(given, "items")
    box = problem.box
    if is_values:
        box, given = _fixed_in_box(lookup, dict(given), argument)
    added = as_conditions(lookup, given, argument)
    defined = np.any([np.isfinite(added.function.value(x)) for x in lookup.probes], axis=0)
    if not defined.all():
        undefined = listing(added.keeping(~defined).labels)
        raise ModelError(f"{argument}: {undefined} is NaN or infinite wherever it was tried.")
    box, added = _with_corners_fixed(added, box, lookup)
    # Naming every element of a tied variable says one thing twice, and no harm is done.
    may_repeat = np.repeat([True, is_values], [len(problem.conditions), len(added)])
    conditions = _independent(problem.conditions + added, may_repeat, box, lookup, argument)
    return replace(problem, box=box, conditions=conditions)


def _fixed_in_box(
    lookup: Lookup, values: dict[Any, Any], argument: str
) -> tuple[Box, dict[str, Any]]:
    """The box that holds the values that are coordinates, and the values that are not."""
    space, box = lookup.problem.space, lookup.problem.box
    layout = space.layout
    keyed = {name_of(key): value for key, value in values.items()}
    rest = {k: v for k, v in keyed.items() if lookup.locate(k, argument)[0] not in layout.slices}
    own = {key: value for key, value in keyed.items() if key not in rest}
    given = layout.fill(np.full(layout.size, np.nan), own, argument)
    labels = np.array(layout.labels, dtype=object)
    x = box.centre.copy()
    for parameter in space.parameters:
        name = parameter.name
        elements, which = layout.slices[name], np.arange(space.size)[space.slices[name]]
        is_given = ~np.isnan(given[elements])
        if not is_given.any():
            continue
        wanted = given[elements][is_given]
        if isinstance(parameter.chart, charts.Integers) and (wanted != np.round(wanted)).any():
            raise ModelError(f"{argument}: {name} is a whole number, not {listing(wanted)}.")
        is_movable = isinstance(parameter.chart, charts.MovingInterval | charts.Transformed)
        if not parameter.is_plain and (is_movable or not is_given.all()):
            rest |= dict(zip(labels[elements][is_given], wanted, strict=True))
            continue
        natural = np.where(np.isnan(given), space.natural(x), given)
        which = which[is_given] if parameter.is_plain else which
        x[which] = space.coordinates(natural)[which]
        if isinstance(parameter.chart, charts.Angle):
            natural[elements] = space.natural(x)[elements]
        require_in_support(space, x, name, natural, argument)
        if (x != box.clip(x))[which].any():
            raise ModelError(f"{argument}: the fit already holds {name} at another value.")
        box = box.holding(which, x)
    return box, rest


def _with_corners_fixed(conditions: Conditions, box: Box, lookup: Lookup) -> tuple[Box, Conditions]:
    """Fix the coordinates of an equality that only one corner meets, such as √(a² + b²) = 0.

    Such a condition has no slope where it holds, so it could not be solved for a pivot.
    """
    kept = np.ones(len(conditions), dtype=bool)
    if not conditions.is_equality.any() or isinstance(conditions.function, Coordinates):
        return box, conditions
    ordered = [box.clip(x) for x in lookup.ordered_points]
    points = [*map(box.clip, lookup.scattered_points), *ordered]
    involved = np.any([conditions.slopes(x) != 0 for x in ordered], axis=0) & box.free
    excesses = np.array([conditions.excess(x) for x in points])
    is_one_sided = (excesses > 0).all(axis=0) | (excesses < 0).all(axis=0)
    for row in np.flatnonzero(conditions.is_equality & is_one_sided & involved.any(axis=1)):
        which, generic = np.flatnonzero(involved[row]), ordered[0]
        corner = np.where(involved[row], box.clip(np.zeros(generic.size)), generic)
        moves = np.diag(generic - corner)[which]
        nearby = [box.clip(corner + sense * move) for move in moves for sense in (1, -1)]
        away = [conditions.excess(x)[row] for x in nearby if (x != corner).any()]
        if conditions.excess(corner)[row] == 0 and (np.array(away) * excesses[0, row] > 0).all():
            box, kept[row] = box.holding(which, corner), False
    return box, conditions.keeping(kept)


def _independent(
    conditions: Conditions, may_repeat: Mask, box: Box, lookup: Lookup, argument: str
) -> Conditions:
    """The conditions less any harmless repeats, or an error for those that add nothing new."""
    is_equality = conditions.is_equality
    if not is_equality.any():
        return conditions
    points = [box.clip(x) for x in lookup.probes]
    kept = np.zeros(len(conditions), dtype=bool)
    for x in points:
        found = ~is_equality
        found[is_equality] = independent_rows(conditions.slopes(x)[is_equality][:, box.free])
        kept = max(kept, found, key=np.count_nonzero)
        if kept.all():
            return conditions
    equalities = conditions.keeping(is_equality)
    labels = listing(conditions.keeping(~kept).labels)
    if all(projected(equalities, x, box, lookup.unit) is None for x in points):
        raise ModelError(
            f"{argument}: {labels} cannot hold, given the other restrictions and the values that "
            "the parameters can take. The restrictions are contradictory."
        )
    if (~kept & ~may_repeat).any():
        raise ModelError(
            f"{argument}: {labels} is redundant: it follows from the other restrictions, or from "
            "the model itself. Leave it out."
        )
    return conditions.keeping(kept)
