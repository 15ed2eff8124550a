"""PyTensor's and PyMC's own rewrites, for the graphs that ours do not reach."""

import re
from collections.abc import Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import Apply, Constant, Variable, clone_replace, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.decomposition.eigen import Eigh, Eigvalsh
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from ppmle.graph.analysis.nodes import core_op, operands, stripped, unpadded
from ppmle.graph.rebuilding import building, rebuild


def with_pymc_rewrites(logp: Variable) -> Variable:
    """The density as PyMC would differentiate it, if it has loops or linear algebra."""
    is_needed = any(map(_is_loop_or_linear_algebra, toposort([logp])))
    if not is_needed:
        return logp
    return rebuild(rebuild(_before_differentiating([logp]), _known_factor), _unbatched)[0]


def _known_factor(node: Apply) -> Variable | None:
    """PyMC multiplies out a given Cholesky factor, and then factorises the product."""
    if not (isinstance(op := core_op(node), Cholesky) and op.lower):
        return None
    match operands(unpadded(node.inputs[0]), Dot):
        case [factor, other] if _is_lower_triangular(factor) and _is_transpose(other, factor):
            signed = factor * pt.sign(pt.diagonal(factor))
            return pt.atleast_Nd(signed, n=node.outputs[0].ndim)
    return None


def _is_transpose(matrix: Variable, of: Variable) -> bool:
    return operands(matrix, DimShuffle) == [of] and matrix.owner.op.is_matrix_transpose


def _is_lower_triangular(matrix: Variable) -> bool:
    """Whether it is zeros, with values written at places on and below the diagonal."""
    match operands(matrix, AdvancedIncSubtensor):
        case [base, _, Constant(data=rows), Constant(data=columns)] if matrix.ndim == 2:
            is_below = rows.dtype.kind == "i" and bool(((rows >= columns) & (columns >= 0)).all())
            return is_below and _is_zero(base) and matrix.owner.op.idx_list == (0, 1)
    return False


def _is_zero(matrix: Variable) -> bool:
    fill = stripped(matrix, Alloc)
    return isinstance(fill, Constant) and not fill.data.any()


def _unbatched(node: Apply) -> Variable | None:
    """Rows that share a triangular matrix as one solve. PyTensor would differentiate each apart."""
    if not (isinstance(node.op, Blockwise) and isinstance(op := node.op.core_op, SolveTriangular)):
        return None
    matrix, rows = node.inputs
    if op.b_ndim != 1 or rows.ndim != 2 or not matrix.type.broadcastable[0]:
        return None
    options = {"lower": op.lower, "unit_diagonal": op.unit_diagonal}
    return SolveTriangular(b_ndim=2, **options)(matrix.squeeze(0), rows.T).T


def _is_loop_or_linear_algebra(node: Apply) -> bool:
    op = core_op(node)
    # A signature such as "(m,m)->()" shows an Op on whole matrices. Eigh and Eigvalsh have none.
    takes_matrix = re.search(r"\(\w+,", getattr(op, "gufunc_signature", None) or "")
    return isinstance(op, Scan | Eigh | Eigvalsh) or bool(takes_matrix and not isinstance(op, Dot))


def _before_differentiating(graphs: Sequence[Variable]) -> list[Variable]:
    """What PyMC does to a log density before it takes the gradient."""
    with building():
        return rewrite_pregrad(clone_replace(rebuild(graphs, _truth_values_cast)))


def with_shapes_inferred(graphs: Sequence[Variable]) -> list[Variable]:
    """The graphs without the variables that they read only for their shapes."""
    with building():
        safe = rebuild(graphs, _truth_values_cast)
        return rewrite_graph(safe, include=("ShapeOpt", "canonicalize"), clone=True)


def without_named_dims(graphs: Sequence[Variable]) -> list[Variable]:
    with building():
        return _before_differentiating(rewrite_graph(graphs, ("lower_xtensor",), clone=True))


def _truth_values_cast(node: Apply) -> Variable | None:
    """PyTensor would drop the 0 of ``0 + a + b``, and then add two conditions as a logical or."""
    output = node.outputs[0]
    inputs = operands(output, (ps.Add, ps.Sub, ps.Mul))
    if not any(x.dtype == "bool" for x in inputs) or output.dtype == "bool":
        return None
    return node.op(*(x.astype(output.dtype) if x.dtype == "bool" else x for x in inputs))
