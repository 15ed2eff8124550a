"""The values that ``constraints=`` and a test's ``null`` take, and what they come to."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ppmle.errors import ModelError
from ppmle.model.labels import name_of
from ppmle.model.layout import Layout
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.problem.functions.lookup import Lookup
from ppmle.problem.functions.user_functions import quantity_of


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
