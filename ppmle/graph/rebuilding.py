"""Copies of a graph with some of it replaced. The original is never changed."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort

type Rule = Callable[[Apply], Sequence[Variable] | Variable | None]


def rebuild(
    outputs: Sequence[Variable],
    rule: Rule | None = None,
    replace: Mapping[Variable, Variable] | None = None,
) -> list[Variable]:
    """A copy of a graph with replacements made, twins merged and a rule applied, leaves first.

    The original is never changed.
    """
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
            fresh = node.clone_with_new_inputs(inputs, strict=False) if changed else node
            result = rule(fresh) if rule else None
            if isinstance(result, Variable):
                result = [result]
            seen[key] = fresh.outputs if result is None else result
        for old, result in zip(node.outputs, seen[key], strict=True):
            new.setdefault(old, result)
    return [new.get(variable, variable) for variable in outputs]
