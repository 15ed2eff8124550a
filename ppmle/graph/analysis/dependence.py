"""Which variables of a graph depend on which."""

from collections.abc import Container, Iterable, Sequence

import pytensor.scalar as ps
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ppmle.graph.analysis.nodes import REARRANGING, Kind, core_op, is_real, operands, reads_shape
from ppmle.graph.special import StopGradient

# Elementwise operations whose derivative is zero wherever it exists.
_ROUNDINGS = (ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.IntDiv)
_PIECEWISE_CONSTANT = (StopGradient, ps.Sign, *_ROUNDINGS)


def dependents(
    outputs: Sequence[Variable],
    sources: Iterable[Variable],
    *,
    smoothly: bool = False,
    by_shape: bool = True,
) -> set[Variable]:
    """The sources, and all that varies with them or, if ``smoothly``, has a derivative in them.

    ``zeros_like(x)`` and its kin, which only take the shape of x, count only with ``by_shape``.
    """
    found = set(sources)
    for node in toposort(outputs):
        op = core_op(node)
        takes_shape = not by_shape and isinstance(op, ps.Second)
        if found.isdisjoint(node.inputs[takes_shape:]) or reads_shape(node):
            continue
        if not smoothly:
            found.update(node.outputs)
        elif not isinstance(op, _PIECEWISE_CONSTANT):
            found.update(filter(is_real, node.outputs))
    return found


def depends_on(
    outputs: Sequence[Variable], sources: Iterable[Variable], *, smoothly: bool = False
) -> bool:
    """Whether any of the outputs is among the ``dependents``."""
    return not dependents(outputs, sources, smoothly=smoothly).isdisjoint(outputs)


def value_ancestors(outputs: Iterable[Variable], blocked: Container[Apply] = ()) -> set[Variable]:
    """All whose values, and not just shapes, reach the outputs other than through these nodes."""

    def inputs(variable: Variable) -> list[Variable]:
        node = variable.owner
        return [] if node is None or node in blocked or reads_shape(node) else node.inputs

    return set(walk(list(outputs), inputs))


def generators(outputs: Iterable[Variable]) -> list[Variable]:
    """The random generators that a graph draws from."""
    return [v for v in ancestors(outputs) if v.owner is None and isinstance(v.type, RandomType)]


def made_by(outputs: Sequence[Variable], source: Variable, kind: Kind) -> set[Variable]:
    """The source, and all that Ops of this kind alone make of it."""
    found = {source}
    for node in toposort(outputs):
        inputs = operands(node.outputs[0], kind)
        if not found.isdisjoint(inputs[:1] if isinstance(node.op, REARRANGING) else inputs):
            found.update(node.outputs)
    return found


def mixes_elements(logp: Variable, value: Variable) -> bool:
    """Whether the density of one element of the value can depend on another element."""
    reached = dependents([logp], [value])
    mixing = (Subtensor, AdvancedSubtensor, CumOp, Scan, Dot, Blockwise)
    return logp.ndim != value.ndim or any(
        not reached.isdisjoint(inputs[:1] if operands(v, AdvancedSubtensor) else inputs)
        for v in reached
        if (inputs := operands(v, mixing))
    )
