"""What a node of a graph is, and which nodes are of a kind."""

import sys
from collections.abc import Iterable

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ppmle.graph.evaluation.kernels import scalar_kernel

type Kind = type | tuple[type, ...]

# Ops whose output only repeats or reorders elements of their first input.
REARRANGING = (DimShuffle, Subtensor, AdvancedSubtensor, Reshape, SpecifyShape, Alloc)
_BITWISE = (ps.BinaryBitOp, ps.UnaryBitOp)


def scalar_op(variable: Variable) -> ps.ScalarOp | None:
    """The scalar operation that makes this variable, if it is elementwise."""
    node = variable.owner
    return node.op.scalar_op if node and isinstance(node.op, Elemwise) else None


def core_op(node: Apply) -> Op | ps.ScalarOp:
    """What a node does to one element, or to one member of a batch."""
    if isinstance(node.op, Blockwise):
        return node.op.core_op
    return scalar_op(node.outputs[0]) or node.op


def operands(variable: Variable, kind: Kind) -> list[Variable]:
    """The inputs of the variable if an Op of this kind makes it, and otherwise nothing."""
    node = variable.owner
    if node and isinstance(scalar_op(variable) or node.op, kind):
        return list(node.inputs)
    return []


def stripped(variable: Variable, kind: Kind) -> Variable:
    """What lies beneath any chain of these Ops, along their first inputs."""
    while inner := operands(variable, kind):
        variable = inner[0]
    return variable


def nodes_of(outputs: Iterable[Variable], kind: Kind) -> list[Apply]:
    """The nodes of a graph that apply this kind of Op, inputs first."""
    return [node for node in toposort(outputs) if isinstance(core_op(node), kind)]


def is_real(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "").startswith("float")


def working_dtype(variable: Variable) -> str:
    """The dtype in which it is evaluated: every float is a float64."""
    return "float64" if is_real(variable) else variable.dtype


def reads_shape(node: Apply) -> bool:
    """Whether the node uses only the shape of its input, and none of its values."""
    return isinstance(node.op, Shape | Shape_i)


def is_sparse_product(node: Apply) -> bool:
    # Importing pytensor.sparse is slow, and a graph that uses it has already done so.
    sparse = sys.modules.get("pytensor.sparse")
    return sparse is not None and isinstance(node.op, sparse.math.Dot | sparse.math.StructuredDot)


def is_matrix_product(node: Apply) -> bool:
    return isinstance(core_op(node), Dot) or is_sparse_product(node)


def is_elementwise(variable: Variable) -> bool:
    return scalar_op(variable) is not None or is_padding(variable)


def is_padding(variable: Variable) -> bool:
    """Whether the variable only adds leading axes to another, as broadcasting would."""
    return bool(operands(variable, DimShuffle)) and variable.owner.op.is_left_expand_dims


def unpadded(variable: Variable) -> Variable:
    return unpadded(variable.owner.inputs[0]) if is_padding(variable) else variable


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
