"""Which nodes are affine in some variables, and the coefficients where those are numbers."""

from collections.abc import Collection, Iterable, Sequence
from math import inf, prod

import pytensor.scalar as ps
from pytensor.compile import DeepCopyOp, ViewOp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import (
    REARRANGING,
    core_op,
    is_matrix_product,
    is_real,
    number,
    operands,
    scalar_op,
)

WRITING = (IncSubtensor, AdvancedIncSubtensor)
_SELECTING = (*REARRANGING, ExtractDiag, Repeat, JoinDims, SplitDims, Split)
_COPYING = (ps.Cast, ps.Identity, CheckAndRaise, ViewOp, DeepCopyOp)
_SHIFTING = (ps.Add, ps.Sub, ps.Neg, ps.Identity, ViewOp, SpecifyShape)
_SOLVES = (Solve, SolveTriangular, CholeskySolve)
type LinearForm = tuple[float, dict[Variable, float]]


def is_product(node: Apply) -> bool:
    """Whether the node multiplies or divides: elementwise, or by a matrix."""
    return isinstance(core_op(node), (ps.Mul, ps.TrueDiv, *_SOLVES)) or is_matrix_product(node)


def is_running_sum(node: Apply) -> bool:
    return isinstance(node.op, CumOp) and node.op.mode == "add"


def selected_inputs(node: Apply) -> range:
    """For an Op that only picks, repeats or joins elements, the inputs that they come from."""
    op = core_op(node)
    if isinstance(op, Join | MakeVector):
        return range(len(node.inputs))
    if isinstance(op, WRITING):
        return range(2 if op.set_instead_of_inc else 0)
    return range(1 if isinstance(op, _SELECTING) else 0)


def summands(node: Apply) -> range:
    """The inputs that a node only adds up or copies. Its others say where, or by how much."""
    op = core_op(node)
    if isinstance(op, ps.Add | ps.Sub):
        return range(len(node.inputs))
    if isinstance(op, ps.Switch | ps.Second):
        return range(1, len(node.inputs))
    if isinstance(op, WRITING):
        return range(2)
    if isinstance(op, (ps.Neg, Sum, *_COPYING)) or is_running_sum(node):
        return range(1)
    return selected_inputs(node)


def is_affine(node: Apply, moving: Collection[Variable]) -> bool:
    """Whether the node is affine in those of its inputs that move."""
    positions = [k for k, variable in enumerate(node.inputs) if variable in moving]
    op = core_op(node)
    if isinstance(op, ps.Mul) or is_matrix_product(node):
        return len(positions) == 1
    if is_product(node):
        return positions == [0 if isinstance(op, ps.TrueDiv) else 1]
    return isinstance(op, ps.Second) or all(k in summands(node) for k in positions)


def affine_dependents(outputs: Sequence[Variable], sources: Iterable[Variable]) -> set[Variable]:
    """The sources, and every variable of the graph that is affine in them."""
    affine = set(sources)
    varying = dependents(outputs, affine)
    for node in toposort(outputs):
        moving = [variable for variable in node.inputs if variable in varying]
        are_affine = moving and affine.issuperset(moving)
        if are_affine and is_real(node.outputs[0]) and is_affine(node, varying):
            affine.update(node.outputs)
    return affine


def is_rescaled(variable: Variable, source: Variable, axis: int | None) -> bool:
    """Whether it is an offset plus the source times a factor that is constant along the axis."""
    if axis is None or variable.ndim != source.ndim:
        return False
    moving = dependents([variable], [source])
    while variable is not source:
        node = variable.owner
        inner = [x for x in node.inputs if x in moving] if node else []
        if len(inner) != 1 or not is_affine(node, moving):
            return False
        others = [x for x in node.inputs if x is not inner[0]]
        is_scaling = operands(variable, (ps.Mul, ps.TrueDiv)) and all(
            x.broadcastable[axis] for x in others
        )
        if not (is_scaling or operands(variable, _SHIFTING)):
            return False
        variable = inner[0]
    return True


def linear_form(variable: Variable, depth: int = 8) -> LinearForm:
    """The variable as a constant plus multiples of other variables."""
    if (value := number(variable)) is not None:
        return value, {}
    if depth and (parts := _weighted_parts(variable)):
        return combine((weight, linear_form(part, depth - 1)) for weight, part in parts)
    return 0.0, {variable: 1.0}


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
        case ps.Cast() if is_real(variable):
            return [(1.0, inputs[0])]
        case ps.TrueDiv() if divisor := number(inputs[1]):
            return [(1 / divisor, inputs[0])]
        case ps.Mul():
            values = [number(factor) for factor in inputs]
            scales = [value for value in values if value is not None]
            if len(scales) == len(inputs) - 1 and all(0 < abs(scale) < inf for scale in scales):
                return [(prod(scales), inputs[values.index(None)])]
    return []
