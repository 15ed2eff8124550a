"""Which elements of some inputs meet in one element of a graph, by value or as an index.

Each element of each array carries the label of one input element that it depends on. Where two
labels meet they are tied, so the work is linear in the size of the arrays. An Op of which nothing
is known ties all that enters it, which can only make the sets too large.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Choose, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, indices_from_subtensor
from pytensor.tensor.type import TensorType
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.arrays import Array, Indices, positions
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import WRITING, selected_inputs
from ppmle.graph.analysis.nodes import core_op
from ppmle.graph.evaluation.program import Values, evaluate, evaluate_node
from ppmle.graph.rebuilding import inline_all, rebuild

NONE = -1  # The label of an element that depends on no input.


def tied_sets(
    outputs: Sequence[Variable],
    labels: Mapping[Variable, Indices],
    parameters: Iterable[Variable],
    values: Values,
) -> tuple[Indices, list[Indices]]:
    """The set that each label falls into, and that of each element of each output, or ``NONE``.

    ``labels`` numbers the elements of the inputs from 0. ``values`` are those of all the roots.
    The sets hold at any values of those inputs and of the ``parameters``.
    """
    outputs = rebuild(outputs, inline_all)
    tracer = _Tracer(outputs, labels, parameters, values)
    count = 1 + max(int(own.max(initial=NONE)) for own in labels.values())
    pairs = np.concatenate([np.zeros((2, 0), np.intp), *tracer.ties], axis=1)
    links = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    sets = connected_components(links, directed=False)[1].astype(np.intp)
    return sets, [np.asarray(np.append(sets, NONE)[tracer.of(output)]) for output in outputs]


class _Tracer:
    def __init__(
        self,
        outputs: Sequence[Variable],
        labels: Mapping[Variable, Indices],
        parameters: Iterable[Variable],
        values: Values,
    ) -> None:
        self._varying = dependents(outputs, [*labels, *parameters], by_shape=False)
        self._active = dependents(outputs, labels, by_shape=False)
        nodes = [n for n in toposort(outputs) if not self._active.isdisjoint(n.outputs)]
        used = dict.fromkeys([*(v for n in nodes for v in [*n.inputs, *n.outputs]), *outputs])
        self._values = dict(zip(used, evaluate(list(used), values), strict=True))
        self._labels: dict[Variable, Any] = dict(labels)
        self.ties: list[Indices] = []
        for node in nodes:
            for output, found in zip(node.outputs, self._through(node), strict=True):
                self._labels[output] = np.broadcast_to(found, self._shape(output))

    def of(self, variable: Variable) -> Indices:
        found = self._labels[variable] if variable in self._active else NONE
        return np.broadcast_to(found, self._shape(variable))

    def _shape(self, variable: Variable) -> tuple[int, ...]:
        return np.shape(self._values[variable])

    def _through(self, node: Apply) -> list[Array]:
        op, first = core_op(node), node.inputs[0]
        moving = [v for v in node.inputs[isinstance(op, ps.Second) :] if v in self._active]
        carried = range(2) if isinstance(node.op, WRITING) else selected_inputs(node)
        places = [v for k, v in enumerate(node.inputs) if k not in carried and v in self._varying]
        if isinstance(node.op, Elemwise):
            found = self._met(map(self.of, moving))
        elif isinstance(node.op, CheckAndRaise | TypeCastingOp):
            found = self.of(first)
        elif isinstance(node.op, AdvancedSubtensor) and _array_indices(node).issuperset(places):
            found = self._looked_up(node, node.inputs[1:])
        elif selected_inputs(node) and not (places or isinstance(node.op, Blockwise)):
            return self._selected(node, carried)
        elif isinstance(node.op, WRITING) and _array_indices(node).issuperset(places):
            found = self._written(node)
        elif isinstance(node.op, Choose):
            found = self._met([self.of(first), self._pooled(self.of(node.inputs[1]), [0])[0]])
        elif isinstance(node.op, CAReduce | Argmax | Softmax | LogSoftmax | CumOp):
            axes = range(first.ndim) if op.axis is None else np.atleast_1d(op.axis)
            found = self._pooled(self.of(first), axes)
            if isinstance(op, CAReduce | Argmax):
                found = found.reshape(self._shape(node.outputs[0]))
            elif op.axis is None:
                found = found.reshape(())
        elif isinstance(op, Dot):
            found = self._met(self._factor(node, side) for side in (0, 1))
        else:
            return self._by_batch(node, moving)
        return [found] * len(node.outputs)

    def _tie(self, labels: Array, kept: Array) -> None:
        labels, kept = np.broadcast_arrays(labels, kept)
        differs = (labels != kept) & (labels != NONE)
        self.ties.append(np.stack([labels[differs], kept[differs]]))

    def _met(self, arrays: Iterable[Array]) -> Array:
        kept, *others = arrays
        for other in others:
            before, kept = kept, np.maximum(kept, other)
            self._tie(np.minimum(before, other), kept)
        return kept

    def _pooled(self, labels: Array, axes: Iterable[int]) -> Array:
        kept = labels.max(tuple(axes), keepdims=True, initial=NONE)
        self._tie(labels, kept)
        return kept

    def _selected(self, node: Apply, carried: range) -> list[Array]:
        """Run the Op on the labels, as floats, which hold them whatever its own dtype."""
        inputs, given = list(node.inputs), dict(self._values)
        for k in carried:
            inputs[k] = TensorType("float64", node.inputs[k].type.shape)()
            given[inputs[k]] = self.of(node.inputs[k]).astype(float)
        op = MakeVector("float64") if isinstance(node.op, MakeVector) else node.op
        return [np.asarray(x).astype(np.intp) for x in evaluate_node(op.make_node(*inputs), given)]

    def _subscript(self, node: Apply, indices: Sequence[Variable]) -> list[Any]:
        return list(indices_from_subtensor([self._values[v] for v in indices], node.op.idx_list))

    def _moving_axes(self, node: Apply, indices: Sequence[Variable]) -> dict[int, int]:
        """The axis that each varying index runs along, by its place in the subscript."""
        found, axis = {}, 0
        for k, entry in enumerate(node.op.idx_list):
            if isinstance(entry, int) and indices[entry] in self._varying:
                found[k] = axis
            is_mask = isinstance(entry, int) and indices[entry].dtype == "bool"
            axis += indices[entry].ndim if is_mask else 1
        return found

    def _looked_up(self, node: Apply, indices: Sequence[Variable]) -> Array:
        """An element depends on its indices, and on all that they might have picked."""
        labels, subscript, found = self.of(node.inputs[0]), self._subscript(node, indices), []
        shape = labels.shape
        for k, axis in self._moving_axes(node, indices).items():
            own = self.of(indices[node.op.idx_list[k]])
            labels = np.broadcast_to(self._pooled(labels, [axis]), shape)
            # The lookup itself shows where each element of the index ends up.
            along = own.reshape(-1, *[1] * (len(shape) - axis - 1))
            laid_out = np.broadcast_to(along, (*shape[:axis], own.size, *shape[axis + 1 :]))
            found.append(laid_out[*subscript[:k], positions(own.shape), *subscript[k + 1 :]])
        return self._met([labels[*subscript], *found])

    def _written(self, node: Apply) -> Array:
        """An element depends on what it held, and on all that might be written into it."""
        target, added, *indices = node.inputs
        shape, moving = self._shape(target), self._moving_axes(node, indices).values()
        kept = np.full([1 if axis in moving else n for axis, n in enumerate(shape)], NONE)
        where = np.broadcast_to(positions(kept.shape), shape)[*self._subscript(node, indices)]
        labels = self._met([self._looked_up(node, indices), self.of(added)])
        np.maximum.at(kept.reshape(-1), where, labels)
        self._tie(labels, kept.reshape(-1)[where])
        return self._met([kept, self.of(target)])

    def _factor(self, node: Apply, side: int) -> Array:
        """What a matrix product takes from one factor. Zeros count in a matrix that is data."""
        own, other = node.inputs[side], node.inputs[1 - side]
        if own not in self._active or other in self._varying or own.ndim != 2:
            return self._pooled(self.of(own), [-2 if side else -1])
        labels, matrix = self.of(own), self._values[other]
        labels, matrix = (labels, matrix) if side else (labels.T, matrix.T)
        rows, inner = np.nonzero(matrix)
        kept = np.full((len(matrix), labels.shape[1]), NONE)
        np.maximum.at(kept, rows, labels[inner])
        self._tie(labels[inner], kept[rows])
        return kept if side else kept.T

    def _by_batch(self, node: Apply, moving: list[Variable]) -> list[Array]:
        batch = node.op.batch_ndim(node) if isinstance(node.op, Blockwise) else 0
        pooled = (self._pooled(own, range(batch, own.ndim)) for own in map(self.of, moving))
        found = self._met(own.reshape(own.shape[:batch]) for own in pooled)
        lengths = (len(self._shape(output)) - batch for output in node.outputs)
        return [np.reshape(found, np.shape(found) + (1,) * length) for length in lengths]


def _array_indices(node: Apply) -> set[Variable]:
    """Those of a lookup that hold whole numbers. Its masks and slices also set its shape."""
    given = node.inputs[2 if isinstance(node.op, WRITING) else 1 :]
    indices = (given[entry] for entry in node.op.idx_list if isinstance(entry, int))
    return {index for index in indices if index.dtype != "bool"}
