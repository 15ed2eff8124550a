"""Which nodes are affine in some variables, when other parameters may set the coefficients."""

from collections.abc import Collection, Iterable, Sequence

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import REARRANGING, core_op

SELECTING = (*REARRANGING, ExtractDiag, Repeat, JoinDims, SplitDims, Split, CheckAndRaise)
WRITING = (IncSubtensor, AdvancedIncSubtensor)
_SOLVES = ("Solve", "SolveTriangular", "CholeskySolve")
_PRODUCTS = ("Dot", "StructuredDot")
_COPIES = ("ViewOp", "DeepCopyOp")


def is_product(node: Apply) -> bool:
    """Whether the node multiplies or divides: elementwise, or by a matrix."""
    op = core_op(node)
    return isinstance(op, ps.Mul | ps.TrueDiv) or type(op).__name__ in _PRODUCTS + _SOLVES


def summands(node: Apply) -> range:
    """The inputs that a node only adds up or copies. Its others say where, or by how much."""
    op = core_op(node)
    if isinstance(op, ps.Add | ps.Sub | Join | MakeVector):
        return range(len(node.inputs))
    if isinstance(op, ps.Switch | ps.Second):
        return range(1, len(node.inputs))
    if isinstance(op, WRITING):
        return range(2)
    is_unary = isinstance(op, (ps.Neg, ps.Cast, ps.Identity, Sum, *SELECTING))
    is_unary |= type(op).__name__ in _COPIES or (isinstance(op, CumOp) and op.mode == "add")
    return range(is_unary)


def is_affine(node: Apply, moving: Collection[Variable]) -> bool:
    """Whether the node is affine in those of its inputs that move."""
    positions = [k for k, variable in enumerate(node.inputs) if variable in moving]
    op = core_op(node)
    if isinstance(op, ps.Mul | Dot) or type(op).__name__ in _PRODUCTS:
        return len(positions) == 1
    if is_product(node):
        return positions == [0 if isinstance(op, ps.TrueDiv) else 1]
    return isinstance(op, ps.Second) or all(k in summands(node) for k in positions)


def affine_front(outputs: Sequence[Variable], sources: Iterable[Variable]) -> set[Variable]:
    """The sources, and every variable of the graph that is affine in them."""
    front = set(sources)
    varying = dependents(outputs, front)
    for node in toposort(outputs):
        moving = [variable for variable in node.inputs if variable in varying]
        is_smooth = getattr(node.outputs[0].type, "dtype", "").startswith("float")
        if is_smooth and moving and front.issuperset(moving) and is_affine(node, varying):
            front.update(node.outputs)
    return front
