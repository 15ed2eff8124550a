"""Turns whatever a user gives for a quantity, such as a Python function, into a ``Quantity``."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppmle.arrays import Array, Indices, Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import evaluate
from ppmle.likelihood.function import GraphFunction, joined
from ppmle.likelihood.vector_function import Differenced
from ppmle.model.layout import Field
from ppmle.model.support.quantity_ranges import quantity_range
from ppmle.problem.functions.lookup import Lookup
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.functions.result_labels import carried_labels, elementwise_labels, own_labels
from ppmle.text.wording import suggestion

_SAME_VALUE = 1e-9  # A traced function must give the user's own values to this relative error.
_POINTS_COMPARED = 4  # It is compared with them at this many points.


def quantity_of(lookup: Lookup, given: object, name: str, argument: str) -> Quantity:
    """A name, label, model variable, expression, dict of weights, or Python function."""
    if isinstance(given, Variable) and given.name in lookup.known:
        given = given.name
    if isinstance(given, str):
        owner, at = lookup.locate(given, argument)
        whole = lookup.variable(owner)
        if at is None:
            return whole
        element = whole.take(at)
        return Quantity.of(Field(element.label, (), ()), element.bounds, element.function)
    if isinstance(given, Variable):
        return _UserFunction(lookup, lambda: given, argument).quantity(name)
    if isinstance(given, Mapping):
        given = partial(_weighted_sum, given)
    if not callable(given):
        raise ModelError(f"{argument} takes a name or a function of parameters, not {given!r}.")
    return _UserFunction(lookup, given, argument).quantity(name)


class _Values(Mapping[str, Any]):
    """What a user's function sees: each name or label, computed when it is asked for."""

    def __init__(self, owner: "_UserFunction", fetch: Callable[[str], Any]) -> None:
        self._owner, self._fetch = owner, fetch

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key := getattr(key, "name", key), str):
            raise TypeError(f"the mapping of parameters is indexed by name, not by {key!r}")
        name, at = self._owner.located(key)
        return self._fetch(name) if at is None else self._fetch(name).ravel()[int(at[0])]

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner.parameters)

    def __len__(self) -> int:
        return len(self._owner.parameters)


class _UserFunction:
    """Traced into a graph if that gives the same values, and otherwise differenced."""

    def __init__(self, lookup: Lookup, function: Callable[..., Any], argument: str) -> None:
        self._lookup, self._function, self._argument = lookup, function, argument
        self.parameters = lookup.problem.space.layout.names
        self._used: dict[str, tuple[str, Indices | None]] = {}
        self._shape: tuple[int, ...] = ()
        try:
            self._slots = list(inspect.signature(function).parameters.values())
        except ValueError:
            raise ModelError(
                f"{argument}: wrap {function!r} in a function whose arguments name parameters."
            ) from None
        required = [slot for slot in self._slots if _is_required(slot)]
        self._may_take_mapping = len(required) == 1
        self._takes_mapping = self._may_take_mapping and required[0].name not in lookup.known

    def located(self, key: str) -> tuple[str, Indices | None]:
        if key not in self._used:
            self._used[key] = self._lookup.locate(key, self._argument)
        return self._used[key]

    def quantity(self, name: str) -> Quantity:
        self._shape = self._first_result().shape
        field = Field.of(name, self._shape)
        if not field.size:
            raise ModelError(f"{self._argument}: the function returns no value.")
        if not (found := self._traced(field)):
            function = Differenced(self._value, self._columns(), self._lookup.unit)
            found = Quantity.of(field, (np.nan, np.nan), function)
        return replace(found, variable=self._labelled(found) or field) if field.shape else found

    def _labelled(self, found: Quantity) -> Field | None:
        """The labels that the function gives its result, or else those of its arguments."""
        x, name = self._defined_at, found.name
        used = [self._lookup.variable(owner) for owner, _ in self._used.values()]

        def labelled(key: str) -> Any:
            field, value = self._lookup.variable(key).variable, self._fetched(x, key)
            return field.labelled(value) if field.shape else value

        with np.errstate(all="ignore"):
            own = own_labels(name, self._called(partial(self._fetched, x)), self._shape)
            return (
                own
                or carried_labels(name, partial(self._called, labelled), self._result(x))
                or elementwise_labels(name, found.function, self._shape, used, x)
            )

    def _fetched(self, x: Vector, name: str) -> Any:
        found = self._lookup.variable(name)
        return found.function.value(x).reshape(found.variable.shape)[()]

    def _called(self, fetch: Callable[[str], Any]) -> Any:
        values = _Values(self, fetch)
        if self._takes_mapping:
            return self._function(values)
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for slot in self._slots:
            if slot.kind is slot.VAR_KEYWORD:
                keywords |= dict(values)
            elif slot.kind is slot.POSITIONAL_ONLY:
                positional.append(values[slot.name])
            elif _is_required(slot):
                keywords[slot.name] = values[slot.name]
        return self._function(*positional, **keywords)

    def _result(self, x: Vector) -> Array:
        def numbers(result: Any) -> Array:
            result = _unlabelled(result)
            if isinstance(result, list | tuple):
                return np.concatenate([np.empty(0, bool), *(numbers(p).ravel() for p in result)])
            if isinstance(result, Variable):
                problem = self._lookup.problem
                return evaluate(problem.declared.express([result]), problem.space.values(x))[0]
            return np.asarray(result)

        with np.errstate(all="ignore"):
            return np.asarray(numbers(self._called(partial(self._fetched, x))))

    def _value(self, x: Vector) -> Vector:
        try:
            result = self._result(x)
        except (ArithmeticError, ValueError):  # as the math module raises outside a domain
            return np.full(self._shape, np.nan).ravel()
        return np.where(result.imag == 0, result.real, np.nan).ravel()

    def _first_result(self) -> Array:
        failure: Exception | None = None
        for x in self._lookup.probes:
            try:
                self._defined_at = x
                return self._checked(self._result(x))
            except ModelError:
                raise
            except Exception as error:
                failure = failure or error
        if self._may_take_mapping and not self._takes_mapping and isinstance(failure, IndexError):
            # Its one argument has a parameter's name, but it may be used as the mapping.
            self._takes_mapping = True
            try:
                return self._first_result()
            except ModelError as error:
                if error.__cause__ is None:
                    raise
            self._takes_mapping = False
        hint = ""
        if self._takes_mapping and not self._used:
            name = self._slots[0].name
            hint = (
                f" {name!r} names no parameter, so it was given the mapping of all of them. "
                + suggestion(name, self._lookup.known)
            )
        raise ModelError(
            f"{self._argument}: the function raised {type(failure).__name__}: {failure}.{hint}"
        ) from failure

    def _checked(self, result: Array) -> Array:
        if result.dtype.kind == "b" and result.size:
            raise ModelError(
                f"{self._argument}: the function returns True or False, but it must return a "
                "number. Write a == b as a - b, and a <= b as ppmle.AtMost(lambda a, b: a - b)."
            )
        if result.dtype.kind not in "bfiuc":
            raise ModelError(f"{self._argument}: the function must return numbers, not {result}.")
        return result

    @np.errstate(all="ignore")
    def _traced(self, field: Field) -> Quantity | None:
        """The function as a graph, from which the range of each element can be read."""
        declared, space = self._lookup.problem.declared, self._lookup.problem.space

        def fetch(name: str) -> Variable:
            if name in space.slices:
                return space.parameter(name).natural
            return declared.express([declared.deterministics[name]])[0]

        try:
            result = _unlabelled(self._called(fetch))
            parts = list(np.ravel(result)) if isinstance(result, np.ndarray) else result
            parts = list(map(pt.as_tensor, parts if isinstance(parts, list | tuple) else [parts]))
            traced = GraphFunction(declared.express([joined(parts)])[0], space)
            for x in self._lookup.probes[:_POINTS_COMPARED]:
                got, wanted = traced.value(x), self._value(x)
                if got.shape != wanted.shape or not np.allclose(got, wanted, _SAME_VALUE, 0, True):
                    return None
            function = self._lookup.smooth(traced)
        except Exception:  # Whatever cannot take a symbol, such as math.exp, is differenced.
            return None
        values = evaluate(declared.express(parts), space.values(self._lookup.probes[0]))
        ranges = [quantity_range(declared, part) for part in parts]
        lower, upper = np.repeat(ranges, list(map(np.size, values)), axis=0).T
        return Quantity.of(field, (lower, upper), function)

    def _columns(self) -> Indices:
        """The coordinates that can move the function, on any branch that the probes reach."""
        space = self._lookup.problem.space
        for x in self._lookup.probes:
            self._value(x)
        moving = np.zeros(space.size, dtype=bool)
        for name, at in self._used.values():
            own = space.coordinate_of[space.layout.slices[name]] if name in space.slices else None
            if own is None or (own < 0).any():
                return np.arange(space.size)
            moving[own if at is None else own[at]] = True
        return np.flatnonzero(moving)


def _unlabelled(result: Any) -> Any:
    return list(result.values()) if isinstance(result, dict) else result


def _is_required(slot: inspect.Parameter) -> bool:
    return slot.default is slot.empty and slot.kind not in (slot.VAR_KEYWORD, slot.VAR_POSITIONAL)


def _weighted_sum(weights: Mapping[Any, Any], all_values: Mapping[Any, Any]) -> Any:
    terms = [(all_values[key], np.asarray(w, dtype=float)) for key, w in weights.items()]
    return sum((value * w).sum(-1) if value.ndim else value * w for value, w in terms)
