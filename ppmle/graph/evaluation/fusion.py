"""Joins a program's arithmetic on arrays of one shape into loops that Numba compiles.

Exponentials and the like stay with NumPy, whose vector instructions beat Numba's scalar calls.
Nothing is reordered within an expression, so the results are NumPy's to the last digit.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from ppmle.graph.evaluation import kernels
from ppmle.graph.evaluation.kernels import Kernel, Step

_INFIX: dict[Kernel, str] = {
    kernels.add: "+",
    kernels.multiply: "*",
    np.subtract: "-",
    np.divide: "/",
    np.equal: "==",
    np.not_equal: "!=",
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.bitwise_and: "&",
    np.bitwise_or: "|",
}
_FORMS: dict[Kernel, str] = {
    kernels.choose: "{1} if {0} else {2}",
    np.negative: "-{0}",
    np.square: "{0} * {0}",
    np.reciprocal: "1.0 / {0}",
    np.absolute: "abs({0})",
    np.sqrt: "np.sqrt({0})",
    np.isinf: "np.isinf({0})",
    np.isnan: "np.isnan({0})",
}
_ON_BOOLEANS = (np.bitwise_and, np.bitwise_or)


def count_fusable(steps: Sequence[Step]) -> int:
    return sum(step.kernel in _INFIX or step.kernel in _FORMS for step in steps)


def fused(steps: Sequence[Step], outputs: Sequence[int], seen: list[Any]) -> list[Step]:
    """Equivalent steps, given what each slot held in one call. They use one slot more."""
    joined: list[Step] = []
    for group in _groups(steps, seen):
        if not _is_fusable(group[0], seen):
            joined += group
            continue
        made = [step.result for step in group]
        wanted = {
            *outputs,
            *(x for step in steps if step.result not in made for x in step.arguments),
        }
        loop = _Loop(group, [slot for slot in made if slot in wanted], seen)
        joined.append(Step(loop, loop.arguments, len(seen)))
        joined += [Step(itemgetter(k), (len(seen),), slot) for k, slot in enumerate(loop.results)]
    return joined


def _groups(steps: Sequence[Step], seen: list[Any]) -> list[list[Step]]:
    """Steps in an order that can run, with as few and as long runs of arithmetic as may be."""
    waiting, groups = list(steps), []

    def take(accepts: Callable[[Step], bool]) -> list[Step]:
        missing: set[int] = set()
        taken = []
        for step in waiting:
            if accepts(step) and missing.isdisjoint(step.arguments):
                taken.append(step)
            else:
                missing.add(step.result)
        waiting[:] = [step for step in waiting if step.result in missing]
        return taken

    def is_like_first(step: Step) -> bool:
        return _is_fusable(step, seen) and seen[step.result].shape == seen[waiting[0].result].shape

    while waiting:
        groups.append(take(lambda step: not _is_fusable(step, seen)))
        groups.append(take(is_like_first))
    return [group for group in groups if group]


def _is_fusable(step: Step, seen: list[Any]) -> bool:
    if step.kernel not in _INFIX and step.kernel not in _FORMS:
        return False
    result, arguments = seen[step.result], [np.asarray(seen[slot]) for slot in step.arguments]
    if np.size(result) < 2 or any(x.size != 1 and x.shape != result.shape for x in arguments):
        return False
    dtype = np.bool_ if step.kernel in _ON_BOOLEANS else np.float64
    return all(x.dtype == dtype for x in arguments[step.kernel is kernels.choose :])


class _Loop:
    """Several steps as one kernel. Arguments of unforeseen shapes go through the steps."""

    def __init__(self, steps: list[Step], results: list[int], seen: list[Any]) -> None:
        made = {step.result for step in steps}
        read = dict.fromkeys(slot for step in steps for slot in step.arguments)
        self.arguments = tuple(slot for slot in read if slot not in made)
        self.results, self._steps = results, steps
        self._is_vector = [np.size(seen[slot]) > 1 for slot in self.arguments]
        self._dtypes = [seen[slot].dtype for slot in results]
        vectors = dict(zip(self.arguments, self._is_vector, strict=True))
        self._source = _source(steps, vectors, results)

    def __call__(self, *arguments: Any) -> list[Any]:
        pairs = list(zip(map(np.asarray, arguments), self._is_vector, strict=True))
        shapes = {x.shape for x, is_vector in pairs if is_vector}
        if len(shapes) != 1 or any(x.size != 1 for x, is_vector in pairs if not is_vector):
            return self._stepwise(arguments)
        [shape] = shapes
        flat = [_read_only(x.ravel()) if is_vector else x.flat[0] for x, is_vector in pairs]
        outputs = [np.empty(shape, dtype) for dtype in self._dtypes]
        _compiled(self._source)(*flat, *(output.reshape(-1) for output in outputs))
        return outputs

    def _stepwise(self, arguments: Sequence[Any]) -> list[Any]:
        slots = dict(zip(self.arguments, arguments, strict=True))
        for kernel, needed, result in self._steps:
            slots[result] = kernel(*[slots[slot] for slot in needed])
        return [slots[slot] for slot in self.results]


def _read_only(vector: np.ndarray) -> np.ndarray:
    """Numba would compile again for each mixture of arrays that can and cannot be written."""
    vector.flags.writeable = False
    return vector


def _source(steps: list[Step], is_vector: Mapping[int, bool], results: list[int]) -> str:
    """The loop in Python. Slots are renumbered, so that equal loops are compiled once."""
    names = {slot: f"v{k}" for k, slot in enumerate([*is_vector, *(s.result for s in steps)])}
    given = [f"{names[slot]}s" if vector else names[slot] for slot, vector in is_vector.items()]
    body = [f"{names[slot]} = {names[slot]}s[i]" for slot, vector in is_vector.items() if vector]
    for kernel, arguments, result in steps:
        operands = [names[slot] for slot in arguments]
        form = _FORMS.get(kernel) or f" {_INFIX[kernel]} ".join(["{}"] * len(operands))
        body.append(f"{names[result]} = {form.format(*operands)}")
    body += [f"out{k}[i] = {names[slot]}" for k, slot in enumerate(results)]
    parameters = ", ".join([*given, *(f"out{k}" for k in range(len(results)))])
    lines = "".join(f"        {line}\n" for line in body)
    return f"def loop({parameters}):\n    for i in range(out0.size):\n{lines}"


@cache
def _compiled(source: str) -> Callable[..., None]:
    import numba

    namespace: dict[str, Any] = {"np": np}
    exec(source, namespace)
    return numba.njit(nogil=True, error_model="numpy")(namespace["loop"])
