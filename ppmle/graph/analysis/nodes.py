"""Questions about a graph: what a node is and what it depends on."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import inf

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ppmle.graph.evaluation.kernels import scalar_kernel
from ppmle.graph.special import Held

# Ops whose output only repeats or reorders elements of their first input.
REARRANGING = (DimShuffle, Subtensor, AdvancedSubtensor, Reshape, SpecifyShape, Alloc)

type Rule = Callable[[Apply], Sequence[Variable] | Variable | None]
type LinearForm = tuple[float, dict[Variable, float]]

# Elementwise operations whose derivative is zero wherever it exists.
_ROUNDINGS = (ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.IntDiv)
_LEVEL = (Held, ps.Sign, *_ROUNDINGS)

_BITWISE = (ps.BinaryBitOp, ps.UnaryBitOp)


def scalar_op(variable: Variable) -> ps.ScalarOp | None:
    """The scalar operation that makes this variable, if it is elementwise."""
    node = variable.owner
    return node.op.scalar_op if node and isinstance(node.op, Elemwise) else None


def operands(variable: Variable, kind: type | tuple[type, ...]) -> list[Variable]:
    """The inputs of the variable if an Op of this kind makes it, and otherwise nothing."""
    node = variable.owner
    if node and isinstance(scalar_op(variable) or node.op, kind):
        return list(node.inputs)
    return []


def is_padding(variable: Variable) -> bool:
    """Whether the variable only adds leading axes to another, as broadcasting would."""
    return bool(operands(variable, DimShuffle)) and variable.owner.op.is_left_expand_dims


def number(variable: Variable, depth: int = 12) -> float | None:
    """The value of an expression made of single constants alone."""
    if getattr(variable.type, "dtype", "").startswith("complex"):
        return None
    if isinstance(variable, Constant):
        return float(variable.data.item()) if np.size(variable.data) == 1 else None
    if inputs := operands(variable, DimShuffle):
        return number(inputs[0], depth)
    op = scalar_op(variable)
    if op is None or not depth or not all(variable.type.broadcastable) or isinstance(op, _BITWISE):
        return None
    values = []
    for operand in variable.owner.inputs:
        if (value := number(operand, depth - 1)) is None:
            return None
        values.append(np.float64(value))
    with np.errstate(all="ignore"):
        return float(scalar_kernel(op, [variable.dtype])(*values))


def linear_form(variable: Variable, depth: int = 8) -> LinearForm:
    """The variable as a constant plus multiples of other variables."""
    if (value := number(variable)) is not None:
        return value, {}
    parts = _weighted_parts(variable) if depth else []
    if not parts:
        return 0.0, {variable: 1.0}
    return combine((weight, linear_form(part, depth - 1)) for weight, part in parts)


def combine(forms: Iterable[tuple[float, LinearForm]]) -> LinearForm:
    """A weighted sum of linear forms."""
    constant, atoms = 0.0, dict[Variable, float]()
    for weight, (shift, parts) in forms:
        constant += weight * shift
        for atom, factor in parts.items():
            atoms[atom] = atoms.get(atom, 0.0) + weight * factor
    return constant, {atom: factor for atom, factor in atoms.items() if factor}


def _weighted_parts(variable: Variable) -> list[tuple[float, Variable]]:
    op = scalar_op(variable)
    inputs = variable.owner.inputs if op else []
    match op:
        case ps.Add():
            return [(1.0, term) for term in inputs]
        case ps.Sub():
            return [(1.0, inputs[0]), (-1.0, inputs[1])]
        case ps.Neg():
            return [(-1.0, inputs[0])]
        case ps.Cast() if variable.dtype.startswith("float"):
            return [(1.0, inputs[0])]
        case ps.TrueDiv() if divisor := number(inputs[1]):
            return [(1 / divisor, inputs[0])]
        case ps.Mul():
            values = [number(factor) for factor in inputs]
            if values.count(None) == 1 and all(v is None or 0 < abs(v) < inf for v in values):
                scale = float(np.prod([v for v in values if v is not None]))
                return [(scale, inputs[values.index(None)])]
    return []


def dependents(
    outputs: Sequence[Variable], roots: Iterable[Variable], *, smoothly: bool = False
) -> set[Variable]:
    """The roots, and all in the graph that varies with them, or has a derivative in them."""
    found = set(roots)
    for node in toposort(outputs):
        if found.isdisjoint(node.inputs) or isinstance(node.op, Shape | Shape_i):
            continue
        if not smoothly:
            found.update(node.outputs)
        elif not isinstance(scalar_op(node.outputs[0]), _LEVEL):
            found.update(v for v in node.outputs if getattr(v.type, "dtype", "").startswith("f"))
    return found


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
