"""Turns a PyTensor graph into a list of NumPy calls, so that nothing waits for a compiler."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar.loop import ScalarLoop
from pytensor.scalar.math import Sigmoid, Softplus
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from ppmle.graph.evaluation import kernels, loops, stacks
from ppmle.graph.evaluation.kernels import Kernel

type Values = Mapping[Variable, Any]

# What a graph may raise at an impossible point, where compiled code would give NaN.
IMPOSSIBLE = (np.linalg.LinAlgError, ValueError, IndexError, AssertionError, ArithmeticError)


class Step(NamedTuple):
    """A call that reads and writes numbered slots."""

    kernel: Kernel
    arguments: tuple[int, ...]
    result: int


class Program:
    """A graph as steps that read and write numbered slots.

    Repeated expressions are computed once, and whatever does not depend on the open inputs
    is computed when the program is made or bound. With ``elementwise``, the graph is on
    scalars, the arguments are arrays that broadcast, and an output may come back unbroadcast.
    """

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], *, elementwise: bool = False
    ) -> None:
        tracer = _Tracer(inputs)
        self._outputs = tracer.trace(outputs, tracer.slot_of)
        self._graphs = list(outputs)
        self._inputs = {variable: tracer.slot_of[variable] for variable in inputs}
        self._roots = tracer.roots
        self._elementwise = elementwise
        self._size = tracer.size
        self._specialise(tracer.steps, tracer.constants)

    def bind(self, values: Values) -> Self:
        """The program with these inputs, and any shared variables or data, given for good."""
        slots = self._roots | self._inputs
        given = {slot: _stored(values[v]) for v, slot in slots.items() if v in values}
        if self._elementwise:
            given = {slot: _collapsed(value) for slot, value in given.items()}
        bound = copy.copy(self)
        bound._inputs = {v: slot for v, slot in self._inputs.items() if v not in values}
        bound._roots = {v: slot for v, slot in self._roots.items() if v not in values}
        bound._specialise(self._steps, self._known | given)
        return bound

    def only(self, outputs: Sequence[Variable]) -> Self:
        """The program of some of its outputs. It shares what has been computed in advance."""
        slot_of, part = dict(zip(self._graphs, self._outputs, strict=True)), copy.copy(self)
        part._graphs, part._outputs = list(outputs), [slot_of[output] for output in outputs]
        part._plan(self._steps, self._known)
        return part

    def using(self, backend: str) -> Self:
        """The program with its scans compiled: always, never, or under "auto" where that repays."""
        steps = [
            step._replace(kernel=replace(step.kernel, backend=backend))
            if isinstance(step.kernel, loops.Recurrence)
            else step
            for step in self._steps
        ]
        if backend == "numpy" or steps == self._steps:
            return self
        changed = copy.copy(self)
        changed._plan(steps, self._known)
        return changed

    def given_scalars(self, arguments: Sequence[Any]) -> Self:
        """The program for calls that share the scalars among these arguments.

        It takes the same arguments, but the branches that those scalars rule out are gone.
        """
        pairs = zip(self._inputs.values(), arguments, strict=True)
        if not (given := {slot: value for slot, value in pairs if np.ndim(value) == 0}):
            return self
        bound = copy.copy(self)
        bound._specialise(self._steps, self._known | given, only_scalars=True)
        return bound

    @property
    def inputs(self) -> list[Variable]:
        """Those that are still open."""
        return list(self._inputs)

    @property
    def largest_known(self) -> int:
        """The size of the largest array that has been bound or computed in advance."""
        return max((getattr(value, "size", 1) for value in self._known.values()), default=1)

    def __call__(self, *arguments: Any, rows: slice | None = None, absorbing: bool = False) -> Any:
        """The outputs. ``rows`` cuts bound vectors; ``absorbing`` makes 0 × NaN zero."""
        slots = self._template.copy()
        if rows is not None:
            for slot in self._vectors:
                slots[slot] = slots[slot][rows]
        for slot, argument in zip(self._inputs.values(), arguments, strict=True):
            slots[slot] = argument
        for kernel, needed, result, spent in self._plans[absorbing]:
            match needed:  # With small arrays, a list of the arguments costs as much as the call.
                case (only,):
                    slots[result] = kernel(slots[only])
                case (first, second):
                    slots[result] = kernel(slots[first], slots[second])
                case _:
                    slots[result] = kernel(*[slots[slot] for slot in needed])
            for slot in spent:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]

    def _specialise(
        self, steps: Sequence[Step], known: Mapping[int, Any], *, only_scalars: bool = False
    ) -> None:
        known = dict(known)
        alias: dict[int, int] = {}
        seen: dict[Hashable, int] = {}
        remaining = []
        with np.errstate(all="ignore"):
            for kernel, arguments, result in steps:
                arguments = tuple([alias.get(slot, slot) for slot in arguments])
                is_known = all(slot in known for slot in arguments)
                if is_known and not (only_scalars and any(np.ndim(known[s]) for s in arguments)):
                    given = [known[slot] for slot in arguments]
                    value = kernel(*given)
                    if self._elementwise:
                        value = (
                            value.flat[0] if _is_zero(kernel, given, value) else _collapsed(value)
                        )
                    known[result] = value
                    continue
                if self._elementwise:
                    kernel, arguments = _shortcut(kernel, arguments, known)
                if kernel is kernels.identity:
                    alias[result] = arguments[0]
                elif (twin := seen.setdefault((kernel, arguments), result)) != result:
                    alias[result] = twin
                else:
                    remaining.append(Step(kernel, arguments, result))
        self._outputs = [alias.get(slot, slot) for slot in self._outputs]
        self._plan(remaining, known)

    def _plan(self, steps: list[Step], known: dict[int, Any]) -> None:
        """Keeps the steps that the outputs need, each with the slots that it frees."""
        needed, plan = set(self._outputs), []
        for kernel, arguments, result in reversed(steps):
            if result in needed:
                plan.append((kernel, arguments, result, tuple(set(arguments) - needed)))
                needed.update(arguments)
        plan.reverse()
        absorbing: list[Any] = [(kernels.ABSORBING.get(k, k), *rest) for k, *rest in plan]
        direct: list[Any] = [
            (kernels.BINARY.get(k, k) if len(a) == 2 else k, a, *rest) for k, a, *rest in plan
        ]
        self._plans = direct, absorbing
        self._steps = [Step(*entry[:3]) for entry in plan]
        self._known = {slot: value for slot, value in known.items() if slot in needed}
        self._template: list[Any] = [self._known.get(slot) for slot in range(self._size)]
        self._vectors = [slot for slot, x in self._known.items() if getattr(x, "ndim", 0) == 1]


def evaluate(outputs: Sequence[Variable], values: Values) -> list[Any]:
    """The values of graphs, given those of all their roots. NumPy warns of nothing here."""
    return Program([], outputs).bind(values)()


def evaluate_node(node: Apply, values: Values) -> list[Any]:
    """The outputs of one node for these values of its inputs, even of those that are constants."""
    inputs = list(dict.fromkeys(node.inputs))
    return Program(inputs, node.outputs).bind(values)()


def _stored(value: Any) -> Any:
    is_float = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"
    return kernels.as_float(value) if is_float else value


def _collapsed(value: Any) -> Any:
    """A condition that is the same in every row, as one scalar."""
    if isinstance(value, np.ndarray) and value.dtype == bool and value.ndim:
        return np.True_ if value.all() else value if value.any() else np.False_
    return value


def _is_zero(kernel: Kernel, given: list[Any], value: Any) -> bool:
    """Whether rows of data have been multiplied by a single zero."""
    has_zero = kernel is kernels.multiply and any(np.ndim(x) == 0 and x == 0 for x in given)
    return has_zero and np.size(value) > 1 and not value.any()


def _shortcut(
    kernel: Kernel, arguments: tuple[int, ...], known: Mapping[int, Any]
) -> tuple[Kernel, tuple[int, ...]]:
    """Skip the work that known scalars make pointless."""
    scalars = [known[s] if s in known and np.ndim(known[s]) == 0 else None for s in arguments]

    def without(neutral: float) -> tuple[Kernel, tuple[int, ...]]:
        kept = tuple(s for s, value in zip(arguments, scalars, strict=True) if value != neutral)
        return (kernel if len(kept) > 1 else kernels.identity), kept

    if kernel is kernels.second:
        return kernels.identity, arguments[1:]
    if kernel is kernels.choose and (scalars[0] is not None or arguments[1] == arguments[2]):
        return kernels.identity, (arguments[1 if scalars[0] else 2],)
    if (kernel is np.divide and scalars[0] == 0) or (kernel is np.power and scalars[1] == 1):
        return kernels.identity, arguments[:1]
    if kernel in (kernels.multiply, np.bitwise_and) and 0 in scalars:
        return kernels.identity, (arguments[scalars.index(0)],)
    if kernel is kernels.multiply:
        return without(1)
    if kernel in (kernels.add, np.bitwise_or):
        return without(0)
    return kernel, arguments


class _Tracer:
    """Walks a graph once, giving each variable a slot and each node a step."""

    def __init__(self, inputs: Sequence[Variable]) -> None:
        self.slot_of = {variable: slot for slot, variable in enumerate(inputs)}
        self.size = len(inputs)
        self.roots: dict[Variable, int] = {}
        self.constants: dict[int, Any] = {}
        self.steps: list[Step] = []
        self._seen: dict[Hashable, Any] = {}
        self._in_softplus: set[Variable] = set()
        self._tails: dict[tuple[int, ...], int] = {}

    def trace(self, outputs: Sequence[Variable], slot_of: dict[Variable, int]) -> list[int]:
        nodes = list(toposort(outputs, blockers=list(slot_of)))
        self._in_softplus |= {node.inputs[0] for node in nodes if _is_softplus(node)}
        for node in nodes:
            arguments = tuple(self._slot(variable, slot_of) for variable in node.inputs)
            key = (node.op, arguments)
            if key not in self._seen:
                self._seen[key] = self._apply(node, arguments)
            for variable, slot in zip(node.outputs, self._seen[key], strict=True):
                slot_of.setdefault(variable, slot)
        return [self._slot(variable, slot_of) for variable in outputs]

    def _slot(self, variable: Variable, slot_of: dict[Variable, int]) -> int:
        if variable not in slot_of:
            slot_of[variable] = self._root(variable)
        return slot_of[variable]

    def _root(self, variable: Variable) -> int:
        if not isinstance(variable, Constant):
            return self.roots.setdefault(variable, self._new_slot())
        value = _stored(variable.data)
        is_scalar = getattr(value, "size", None) == 1 and hasattr(value, "tobytes")
        key = (value.dtype, value.shape, value.tobytes()) if is_scalar else id(variable)
        if key not in self._seen:
            self._seen[key] = self._new_slot()
            self.constants[self._seen[key]] = value
        return self._seen[key]

    def _new_slot(self) -> int:
        self.size += 1
        return self.size - 1

    def _emit(self, kernel: Kernel, arguments: tuple[int, ...], count: int = 1) -> list[int]:
        result = self._new_slot()
        self.steps.append(Step(kernel, arguments, result))
        if count == 1:
            return [result]
        return [self._emit(itemgetter(k), (result,))[0] for k in range(count)]

    def _apply(self, node: Apply, arguments: tuple[int, ...]) -> list[int]:
        op = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
        if isinstance(op, OpFromGraph):
            inner = dict(zip(op.fgraph.inputs, arguments, strict=True))
            return self.trace(op.fgraph.outputs, inner)
        if isinstance(op, ps.ScalarOp) and not isinstance(op, ScalarLoop | ps.Composite):
            dtypes = [variable.type.dtype for variable in node.outputs]
            if dtypes[0] != "bool" and not dtypes[0].startswith("complex"):
                arguments = self._promoted(node, arguments, skip=isinstance(op, ps.Switch))
            if isinstance(op, Softplus | Sigmoid) and node.inputs[0] in self._in_softplus:
                return self._from_tail(op, arguments)
            return self._emit(kernels.scalar_kernel(op, dtypes), arguments, len(dtypes))
        return self._emit(_kernel(node, op), arguments, len(node.outputs))

    def _from_tail(self, op: Softplus | Sigmoid, arguments: tuple[int, ...]) -> list[int]:
        """A softplus and its derivative share their exponential."""
        if arguments not in self._tails:
            [self._tails[arguments]] = self._emit(kernels.exponential_tail, arguments)
        kernel = (
            kernels.softplus_from_tail if isinstance(op, Softplus) else kernels.sigmoid_from_tail
        )
        return self._emit(kernel, (*arguments, self._tails[arguments]))

    def _promoted(self, node: Apply, arguments: tuple[int, ...], skip: int) -> tuple[int, ...]:
        """The arguments in the result's dtype.

        NumPy would take the logarithm of an int8 in half precision. It would also add the truth
        values in ``1 * a + 1 * b`` as a logical or, once the factors of 1 are dropped.
        """
        dtype = node.outputs[0].type.dtype
        is_real = dtype.startswith("float")
        kept = ("float", "complex") if is_real else ("float", dtype)
        return tuple(
            slot
            if k < skip or variable.type.dtype.startswith(kept)
            else self._emit(kernels.as_float if is_real else kernels.cast_to(dtype), (slot,))[0]
            for k, (variable, slot) in enumerate(zip(node.inputs, arguments, strict=True))
        )


def _is_softplus(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Softplus)


def _kernel(node: Apply, op: Any) -> Kernel:
    if isinstance(op, Blockwise):
        return stacks.stack_kernel(node, _blockwise)
    if not isinstance(op, Scan | ScalarLoop | ps.Composite):
        return kernels.tensor_kernel(node)
    body = Program(op.fgraph.inputs, op.fgraph.outputs)
    if isinstance(op, Scan):
        return loops.Recurrence(node, loops.scan(node, body), len(body._steps))
    if isinstance(op, ScalarLoop):
        return loops.scalar_loop(node, body, op.is_while)
    return body if len(node.outputs) > 1 else lambda *inputs: body(*inputs)[0]


def _blockwise(node: Apply) -> Kernel:
    inputs = [
        variable.type.clone(shape=variable.type.shape[variable.ndim - len(core) :])()
        for variable, core in zip(node.inputs, node.op.inputs_sig, strict=True)
    ]
    core = Program(inputs, node.op.core_op.make_node(*inputs).outputs)

    def run(*arrays: Any) -> Any:
        pairs = [(np.asarray(x), np.ndim(x) - v.ndim) for x, v in zip(arrays, inputs, strict=True)]
        shapes = {x.shape[:cut] for x, cut in pairs}
        if len(shapes) == 1:
            [batch], full = shapes, [x for x, _ in pairs]
        else:
            batch = np.broadcast_shapes(*shapes)
            full = [np.broadcast_to(x, batch + x.shape[cut:]) for x, cut in pairs]
        results = [core(*[x[index] for x in full]) for index in np.ndindex(batch)]
        outputs = [np.reshape(r, batch + np.shape(r[0])) for r in zip(*results, strict=True)]
        return outputs[0] if len(outputs) == 1 else outputs

    return run
