"""What a formula computes from the columns of a DataFrame, such as ``scale(np.log(x))``.

The library's own calls hold every variable of the scope in which the model was made. These hold
only what they use, so a fit can be pickled, and later changes to that scope do not reach it.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Column:
    name: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    def __call__(self, rows: pd.DataFrame) -> Any:
        return rows[self.name]

    def with_summaries_held(self, rows: pd.DataFrame) -> "Expression":
        return self


@dataclass(frozen=True, eq=False)
class Value:
    value: Any
    columns: tuple[str, ...] = ()

    def __call__(self, rows: pd.DataFrame) -> Any:
        return self.value

    def with_summaries_held(self, rows: pd.DataFrame) -> "Expression":
        return self


@dataclass(frozen=True, eq=False)
class Call:
    function: Callable[..., Any]
    args: tuple["Expression", ...]
    kwargs: Mapping[str, "Expression"] = field(default_factory=dict)

    @property
    def columns(self) -> tuple[str, ...]:
        parts = *self.args, *self.kwargs.values()
        return tuple(dict.fromkeys(name for part in parts for name in part.columns))

    def __call__(self, rows: pd.DataFrame) -> Any:
        named = {key: part(rows) for key, part in self.kwargs.items()}
        return self.function(*(part(rows) for part in self.args), **named)

    def with_summaries_held(self, rows: pd.DataFrame) -> "Expression":
        """A part that has no value for each row, such as ``np.mean(x)``, keeps the one it has."""
        args = tuple(part.with_summaries_held(rows) for part in self.args)
        named = {key: part.with_summaries_held(rows) for key, part in self.kwargs.items()}
        held = Call(self.function, args, named)
        result = held(rows)
        has_rows = np.shape(plain(result))[:1] == (len(rows),)
        return held if has_rows and held.columns else Value(result)


type Expression = Column | Value | Call


def plain(result: Any) -> Any:
    """The values inside what ``C()`` and ``offset()`` return."""
    from formulae.categorical import CategoricalBox
    from formulae.transforms import Offset

    if isinstance(result, CategoricalBox):
        return result.data
    return result.x if isinstance(result, Offset) else result


def expression_of(lazy: Any, env: Any, columns: pd.DataFrame) -> Expression:
    """A call of formulae's. A variable from outside the data that has their rows joins them."""
    from formulae.terms import call_resolver as calls

    def read(part: Any) -> Expression:
        return expression_of(part, env, columns)

    match lazy:
        case calls.LazyOperator():
            return Call(lazy.op, tuple(map(read, lazy.args)))
        case calls.LazyCall():
            function = lazy.stateful_transform or calls.get_function_from_module(lazy.callee, env)
            named = {key: read(part) for key, part in lazy.kwargs.items()}
            return Call(function, tuple(map(read, lazy.args)), named)
        case calls.LazyValue():
            return Value(lazy.value)
    if lazy.name not in columns:
        value = env.namespace[lazy.name]
        if not (isinstance(value, np.ndarray | pd.Series) and value.shape == (len(columns),)):
            return Value(deepcopy(value) if isinstance(value, np.ndarray | list) else value)
        columns[lazy.name] = np.array(value)
    return Column(lazy.name)
