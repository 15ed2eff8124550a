"""Pickles anything that holds graphs, however deep they are."""

import io
import pickle
from operator import itemgetter
from typing import Any, Self

import cloudpickle
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort


def pickled(value: Any) -> bytes:
    with io.BytesIO() as file:
        _LeavesFirst(file).dump(value)
        return file.getvalue()


class HoldsGraphs:
    """Lets ``copy`` and ``pickle`` take an immutable record that holds a model and its graphs.

    A deep copy of a PyMC model has new variables, which the graphs would no longer know. Plain
    pickle cannot take the functions that the graphs become.
    """

    def __copy__(self) -> Self:
        record = object.__new__(type(self))
        vars(record).update(vars(self))
        return record

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickled(self),)


class _LeavesFirst(cloudpickle.Pickler):
    """Writes a variable's ancestors before it, since plain pickle recurses once for each."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._listed: set[Variable] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, HoldsGraphs):
            # Here it must share its variables with whatever else is being pickled.
            return object.__new__, (type(value),), vars(value)
        if not isinstance(value, Variable) or value.owner is None or value in self._listed:
            return super().reducer_override(value)
        nodes = toposort([value], blockers=self._listed)
        ancestry = [output for node in nodes for output in node.outputs]
        self._listed.update(ancestry)
        return itemgetter(-1), ([*ancestry, value],)
