"""PyTensor's and PyMC's own rewrites, for the graphs that ours do not reach."""

from collections.abc import Sequence

import pytensor.scalar as ps
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph

from ppmle.graph.analysis.nodes import operands
from ppmle.graph.locking import BUILDING
from ppmle.graph.rebuilding import rebuild


def before_differentiating(graphs: Sequence[Variable]) -> list[Variable]:
    """What PyMC does to a log density before it takes the gradient."""
    with BUILDING:
        return rewrite_pregrad(clone_replace(rebuild(graphs, _truth_values_cast)))


def with_shapes_inferred(graphs: Sequence[Variable]) -> list[Variable]:
    """The graphs without the variables that they read only for their shapes."""
    with BUILDING:
        safe = rebuild(graphs, _truth_values_cast)
        return rewrite_graph(safe, include=("ShapeOpt", "canonicalize"), clone=True)


def without_named_dims(graphs: Sequence[Variable]) -> list[Variable]:
    with BUILDING:
        return before_differentiating(rewrite_graph(graphs, include=("lower_xtensor",), clone=True))


def _truth_values_cast(node: Apply) -> Variable | None:
    """PyTensor would drop the 0 of ``0 + a + b``, and then add two conditions as a logical or."""
    output = node.outputs[0]
    inputs = operands(output, (ps.Add, ps.Sub, ps.Mul))
    if not any(x.dtype == "bool" for x in inputs) or output.dtype == "bool":
        return None
    return node.op(*(x.astype(output.dtype) if x.dtype == "bool" else x for x in inputs))
