"""Copies of a graph with some of it replaced. The original is never changed."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor import config
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.type import TensorType

type Rule = Callable[[Apply], Sequence[Variable] | Variable | None]
_builder = threading.RLock()


@contextmanager
def building() -> Iterator[None]:
    """Lets one thread at a time build graphs, without a stack trace for each node, which is slow.

    As it compares constants, PyTensor changes the process's warning filters and puts them back, and
    two threads doing so can leave them changed.
    """
    with _builder, config.change_flags(traceback__limit=0):
        yield


def rebuild(
    outputs: Sequence[Variable],
    rule: Rule | None = None,
    replace: Mapping[Variable, Variable] | None = None,
) -> list[Variable]:
    """A copy with replacements made, equal nodes merged and a rule applied to each."""
    new = dict(replace or {})
    seen: dict[Hashable, Sequence[Variable]] = {}

    def current(variable: Variable) -> Variable:
        if variable not in new and isinstance(variable, Constant):
            data = variable.data
            if isinstance(data, np.ndarray) and data.size == 1:
                return seen.setdefault((variable.type, data.tobytes()), [variable])[0]
        return new.get(variable, variable)

    for node in toposort(outputs, blockers=list(new)):
        inputs = [current(variable) for variable in node.inputs]
        key = (node.op, *inputs)
        if key not in seen:
            changed = any(a is not b for a, b in zip(inputs, node.inputs, strict=True))
            copied = node.clone_with_new_inputs(inputs, strict=False) if changed else node
            result = rule(copied) if rule else None
            if isinstance(result, Variable):
                result = [result]
            seen[key] = copied.outputs if result is None else result
        for old, result in zip(node.outputs, seen[key], strict=True):
            new.setdefault(old, result)
    return [new.get(variable, variable) for variable in outputs]


def with_inputs_replaced(variable: Variable, replace: Mapping[Variable, Variable]) -> Variable:
    """A new node of the same Op, even if the variable itself is among those to replace."""
    node = variable.owner
    inputs = rebuild(node.inputs, replace=replace)
    return node.clone_with_new_inputs(inputs, strict=False).outputs[variable.index]


def inlined(node: Apply, rule: Rule | None = None) -> list[Variable]:
    """The outputs of an ``OpFromGraph``, as its inner graph on the node's own inputs."""
    inner = node.op.fgraph.unfreeze()
    return rebuild(inner.outputs, rule, dict(zip(inner.inputs, node.inputs, strict=True)))


def inline_all(node: Apply) -> list[Variable] | None:
    """The rule that inlines each ``OpFromGraph`` at any depth, unless it is a distribution."""
    is_plain = isinstance(node.op, OpFromGraph) and not isinstance(node.op, SymbolicRandomVariable)
    return inlined(node, inline_all) if is_plain else None


def skip_views(node: Apply) -> Variable | None:
    """The rule that drops a Deterministic's view, across which named dims would not be lowered."""
    return node.inputs[0] if isinstance(node.op, ViewOp) else None


def new_input(name: str, dtype: str, shape: Sequence[int | None]) -> Variable:
    # pt.tensor would try to read the name as a dtype, and fail on ones like "1|group".
    return TensorType(dtype, tuple(shape))(name)
