"""Holds what a model computes from its rows as a whole, such as ``x.min()``, at the fitted value.

A summary is known by what it does, whatever its Op: its input has an axis along the rows, and its
own shape stays the same when their number changes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ppmle.arrays import Array, Vector
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import operands, reads_shape, working_dtype
from ppmle.graph.analysis.shapes import is_single, shapes_if_resized
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.graph.rebuilding import rebuild
from ppmle.model import families
from ppmle.model.new_data.substitution import containers
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms, observed_cells

_KEEPING_ROWS = (Elemwise, DimShuffle, TypeCastingOp)
_SELECTING = (Subtensor, AdvancedSubtensor)
_ROUNDING = 1e-9  # A factor counts as linear in the data if it is so to this share of its size.


@dataclass(frozen=True, eq=False)
class DataChange:
    """From the data of ``fitted`` to those of ``new``. ``point`` holds the estimates."""

    fitted: ModelGraph
    new: ModelGraph
    point: Vector

    @cached_property
    def moved(self) -> list[Variable]:
        """The ``pm.Data`` and the lengths of dims that have other values."""
        before, after = self.fitted.data, self.new.data
        changeable = [*containers(self.fitted).values(), *self.fitted.model.dim_lengths.values()]
        return [v for v in changeable if v in before and after[v] is not before[v]]

    @cached_property
    def response_lengths(self) -> set[int]:
        terms = data_terms(self.fitted)
        return {n for term in terms for n in observed_cells(self.fitted, term).shape}

    @cached_property
    def row_axes(self) -> dict[Variable, int]:
        """For each array that moved: the axis that was resized, or is as long as a response."""
        axes = {}
        for variable in self.moved:
            old, new = (np.shape(graph.data[variable]) for graph in (self.fitted, self.new))
            if long := [axis for axis, length in enumerate(old) if length > 1]:
                axes[variable] = min(
                    long, key=lambda k: (old[k] == new[k], old[k] not in self.response_lengths)
                )
        return axes

    def n_rows(self, variable: Variable) -> int:
        return np.shape(self.fitted.data[variable])[self.row_axes[variable]]

    def as_fitted(self, graphs: Sequence[Variable], changes: Mapping | None = None) -> list[Array]:
        """Their values at the fitted data, but for these changes."""
        return evaluate(graphs, {**self.fitted.space.values(self.point), **(changes or {})})


def inputs_of(output: Variable) -> list[Variable]:
    """The arguments of a distribution, or else the graph itself."""
    return families.arguments(output) if families.is_random(output) else [output]


def with_summaries_held(
    change: DataChange, output: Variable, shape: tuple[int, ...], *, selections: bool = False
) -> Variable:
    """``shape`` is that of the output at the fitted data.

    A few picked rows, as in ``x[index]``, count as a summary only with ``selections``.
    """
    output = _with_linear_factors(change, output)
    flow = _RowFlow(change, inputs_of(output), shape, selections)
    held, uses = _at_fitted_data(change, flow.held), flow.uses_of_counts()
    numbers = _at_fitted_data(change, list({count for used in uses.values() for count in used}))
    if not held and not uses:
        return output
    # A count may also give a shape, so it is replaced only where it is used as a number.
    for node in toposort([output], blockers=list(held)):
        inputs = [numbers[v] if v in uses.get(node, ()) else held.get(v, v) for v in node.inputs]
        if inputs != node.inputs:
            copied = node.clone_with_new_inputs(inputs, strict=False)
            held = dict(zip(node.outputs, copied.outputs, strict=True)) | held
    return held.get(output, output)


def has_summaries(change: DataChange, output: Variable, shape: tuple[int, ...]) -> bool:
    """Whether it takes any number from the rows as a whole. A check that all are valid is none."""
    flow = _RowFlow(change, [output], shape, selections=False)
    return any(summary.dtype != "bool" for summary in flow.held) or bool(flow.uses_of_counts())


class _RowFlow:
    """Follows the rows of the moved data through a graph."""

    def __init__(
        self, change: DataChange, outputs: list[Variable], shape: tuple[int, ...], selections: bool
    ) -> None:
        self._change, self._outputs, self._shape = change, outputs, shape
        self._selections = selections
        self._varying = dependents(outputs, change.fitted.space.inputs)
        # The lengths that the axis of the rows has had on the way to each variable.
        self._rows = {variable: {change.n_rows(variable)} for variable in change.row_axes}
        # The same for each summary, which has lost that axis.
        self._summaries: dict[Variable, set[int]] = {}
        # The summaries that each variable is computed from.
        self._behind: dict[Variable, set[Variable]] = {}
        # The summaries that meet their rows again, as in ``x - x.mean()``.
        self._rejoined: set[Variable] = set()
        from_data = dependents(outputs, change.row_axes)
        nodes = [node for node in toposort(outputs) if node.outputs[0] in from_data]
        probed = [node for node in nodes if not isinstance(node.op, _KEEPING_ROWS)]
        wanted = list({v for node in probed for v in [*node.inputs, *node.outputs]})
        self._values = dict(zip(wanted, change.as_fitted(wanted), strict=True))
        for node in nodes:
            self._follow(node)
        self.held = [summary for summary in self._summaries if self._is_held(summary)]

    def _follow(self, node: Apply) -> None:
        lengths = set().union(*(self._rows.get(v, ()) for v in node.inputs))
        behind = set().union(*(self._behind.get(v, ()) for v in node.inputs))
        self._rejoined |= {summary for summary in behind if self._summaries[summary] & lengths}
        self._behind |= dict.fromkeys(node.outputs, behind)
        if not lengths:
            return
        if isinstance(node.op, _KEEPING_ROWS):
            self._rows |= dict.fromkeys(node.outputs, lengths)
            return
        for output, own in zip(node.outputs, self._row_lengths(node, lengths), strict=True):
            if own:
                self._rows[output] = lengths | own
            else:
                self._summaries[output], self._behind[output] = lengths, behind | {output}

    def _row_lengths(self, node: Apply, lengths: set[int]) -> list[set[int]]:
        """For each output, the lengths of its axes that follow the rows."""
        shapes = [np.shape(self._values[output]) for output in node.outputs]
        if all(np.prod(shape) == 1 for shape in shapes):
            return [set() for _ in shapes]
        # Groups' values may be spread over the rows of the result, or rows summed into its groups.
        is_spread = lengths.isdisjoint(self._shape) and (
            self._change.response_lengths.issuperset(self._shape)
            or node.outputs[0] in self._varying
        )
        spread = set(self._shape[:1]) - {1} if is_spread else set()
        found = [spread.intersection(shape) for shape in shapes]
        is_selection = isinstance(node.op, _SELECTING)
        for length in lengths:
            for count in [2 * length] if is_selection else [2 * length, length - 1]:
                is_given = not is_selection and self._is_given_length(node, length)
                others = None if is_given else shapes_if_resized(node, self._values, length, count)
                for own, shape, other in zip(found, shapes, others or shapes, strict=True):
                    own.update(n for n, m in zip(shape, other, strict=True) if n != m)
                    own.update([max(shape)] if shape and others is None else [])
        if is_selection and not found[0]:
            source = np.shape(self._values[node.inputs[0]])
            picked = [n for n in shapes[0] if n > 1 and (n in lengths or n not in source)]
            # Most of the rows are no summary of them, but the rows again, as in a lag.
            if picked and not (self._selections and 2 * max(picked) <= max(source)):
                found[0].add(max(picked))
        return found

    def _is_given_length(self, node: Apply, length: int) -> bool:
        """Whether an Op is given its length as a number, so that other inputs would not show it."""
        given = (np.asarray(self._values[v]) for v in node.inputs if v not in self._rows)
        sizes = (value for value in given if value.dtype.kind in "iu" and value.size < length)
        return isinstance(node.op, Scan) or any(length in size for size in sizes)

    def _is_held(self, summary: Variable) -> bool:
        """Whether a summary keeps its fitted value, as the mean that centres a predictor does.

        One that is itself the point of the new data does not: a setting, a total, or an average
        prediction.
        """
        lengths = self._summaries[summary]
        has_rows = lengths.intersection(self._shape) or self._rows.keys() & self._outputs
        if summary in self._varying and not has_rows:
            return False
        return summary in self._rejoined or not lengths.isdisjoint(self._change.response_lengths)

    def uses_of_counts(self) -> dict[Apply, list[Variable]]:
        """Where the number of rows enters arithmetic, as it does in a mean."""
        moved, held = self._change.moved, set(self.held)
        touched = set(moved)
        counts = touched.intersection(self._change.fitted.model.dim_lengths.values())
        uses = {}
        for node in toposort(self._outputs, blockers=self.held):
            if touched.isdisjoint(node.inputs):
                continue
            touched.update(node.outputs)
            others = [v for v in node.inputs if v not in counts]
            is_count = reads_shape(node) or not any(
                v in touched or v in self._varying or self._behind.get(v) for v in others
            )
            only_broadcasts = operands(node.outputs[0], ps.Second)
            is_arithmetic = isinstance(node.op, Elemwise | IfElse) and not only_broadcasts
            used = [v for v in node.inputs if v in counts and is_single(v)]
            if is_arithmetic and used and not (is_count and is_single(node.outputs[0])):
                # The divisor of an average over the new rows is their number.
                if all(v in self._rows or self._behind.get(v, held) <= held for v in others):
                    uses[node] = used
            elif is_count:
                counts.update(node.outputs)
        return uses


def _at_fitted_data(change: DataChange, graphs: list[Variable]) -> dict[Variable, Variable]:
    """Each as a constant, or as a graph of the parameters alone."""
    data = change.fitted.data
    varying = dependents(graphs, change.fitted.space.inputs)
    known = [graph for graph in graphs if graph not in varying]
    found = {
        graph: typed_as(graph, pt.constant(np.asarray(value), dtype=working_dtype(graph)))
        for graph, value in zip(known, change.as_fitted(known), strict=True)
    }
    if rest := [graph for graph in graphs if graph in varying]:
        old = {v: typed_as(v, pt.constant(data[v], dtype=working_dtype(v))) for v in change.moved}
        found |= zip(rest, as_tensors(rebuild(rest, replace=old)), strict=True)
    return found


def _with_linear_factors(change: DataChange, output: Variable) -> Variable:
    """The Q of a QR decomposition is X R⁻¹, and the U of an SVD is linear in X too."""
    outputs = inputs_of(output)
    from_data = dependents(outputs, change.row_axes)
    from_data -= dependents(outputs, change.fitted.space.inputs)
    matrices: dict[Variable, Variable] = {}
    for node in (node for node in toposort(outputs) if node.outputs[0] in from_data):
        if len(node.inputs) == 1 < len(node.outputs) and node.inputs[0].type.ndim == 2:
            matrices |= dict.fromkeys(node.outputs, node.inputs[0])
        elif (inner := operands(node.outputs[0], Subtensor)) and inner[0] in matrices:
            matrices[node.outputs[0]] = matrices[inner[0]]
    linear = {}
    for factor, matrix in matrices.items():
        y, x = change.as_fitted([factor, matrix])
        if y.shape[:1] == x.shape[:1] and len(x) > x.shape[1] and np.isfinite(x).all():
            sizes = np.linalg.norm(x, axis=0).clip(np.finfo(float).tiny)
            weights = (np.linalg.lstsq(x / sizes, y)[0].T / sizes).T
            if np.abs(x @ weights - y).max() <= _ROUNDING * np.abs(y).max():
                linear[factor] = matrix @ weights
    return rebuild([output], replace=linear)[0] if linear else output
