"""Which variables of a graph depend on which."""

from collections.abc import Iterable, Sequence

import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import Shape, Shape_i

from ppmle.graph.analysis.nodes import core_op, scalar_op
from ppmle.graph.special import StopGradient

# Elementwise operations whose derivative is zero wherever it exists.
_ROUNDINGS = (ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.IntDiv)

_LEVEL = (StopGradient, ps.Sign, *_ROUNDINGS)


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


def smooth_dependents(outputs: Sequence[Variable], sources: Iterable[Variable]) -> set[Variable]:
    """All that has a derivative in the sources, and does not just borrow a shape from them."""
    sources = list(sources)
    smooth, found = dependents(outputs, sources, smoothly=True), set(sources)
    for node in toposort(outputs):
        inputs = node.inputs[isinstance(core_op(node), ps.Second) :]
        if not found.isdisjoint(inputs):
            found.update(smooth.intersection(node.outputs))
    return found
