"""Pickles anything that holds graphs, however deep they are."""

import io
from operator import itemgetter
from typing import Any

import cloudpickle
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort


def pickled(value: Any) -> bytes:
    with io.BytesIO() as file:
        _LeavesFirst(file).dump(value)
        return file.getvalue()


class _LeavesFirst(cloudpickle.Pickler):
    """Writes a variable's ancestors before it, since plain pickle recurses once for each."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._listed: set[Variable] = set()

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Variable) or value.owner is None or value in self._listed:
            return super().reducer_override(value)
        nodes = toposort([value], blockers=self._listed)
        ancestry = [output for node in nodes for output in node.outputs]
        self._listed.update(ancestry)
        return itemgetter(-1), ([*ancestry, value],)
