"""Which latents each element of a graph depends on, and so where the Hessian can be nonzero."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, IncSubtensor, Subtensor
from scipy import sparse

from ppmle.arrays import Indices, Sparse, positions
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import WRITING, is_affine, is_running_sum, selected_inputs
from ppmle.graph.analysis.nodes import core_op, is_matrix_product, is_real
from ppmle.graph.evaluation.program import Values, evaluate, evaluate_node
from ppmle.graph.rebuilding import inline_all, rebuild

# The entries of any one pattern or index table, which keeps it to about half a gigabyte.
MOST_ENTRIES = 60_000_000
# The side of a matrix that is factored as a dense one, at every evaluation of the likelihood.
LARGEST_DENSE = 6_000
_DENSE_SPEEDUP = 20  # A dense product does about this many multiplications for one sparse one.


class TooDense(Exception):
    """A latent structure is too large. The message is a phrase that gives the size."""


def require_entries(count: float) -> None:
    if count > MOST_ENTRIES:
        raise TooDense(f"it would take {count:,.0f} entries, and the limit is {MOST_ENTRIES:,}")


def require_block(size: int) -> None:
    if size > LARGEST_DENSE:
        raise TooDense(
            f"{size:,} of them are all tied to each other, and the limit is {LARGEST_DENSE:,}"
        )


class Sparsity:
    """Each pattern has a row for each element of an array, and a column for each latent.

    ``columns`` says where the latents' symbols lie. A zero counts only if it is in the data,
    so the patterns hold at every value of the ``parameters``.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        columns: Mapping[Variable, slice],
        parameters: Sequence[Variable],
        values: Values,
    ) -> None:
        self.width = max(where.stop for where in columns.values())
        outputs = rebuild(outputs, inline_all)
        self._active = dependents(outputs, columns, smoothly=True, by_shape=False)
        self._varying = dependents(outputs, [*columns, *parameters])
        nodes = [n for n in toposort(outputs) if not self._active.isdisjoint(n.outputs)]
        self._evaluate(nodes, outputs, values)
        identity = sparse.eye_array(self.width, format="csr", dtype=bool)
        self._patterns = {symbol: identity[where] for symbol, where in columns.items()}
        self._interactions: dict[tuple[int, int], tuple[Sparse, Sparse]] = {}
        for node in nodes:
            self._patterns.update(zip(node.outputs, self._through(node), strict=True))
        self.patterns = [self._of(output) for output in outputs]

    def curvature(self) -> Sparse:
        """The pairs of latents that meet in some nonlinear step."""
        total = sum((linked(*pair) for pair in self._interactions.values()), self._none(self.width))
        return sparse.csr_array(total + total.T)

    def _evaluate(self, nodes: list[Apply], outputs: Sequence[Variable], values: Values) -> None:
        """Every array's shape, and the values of the indices and the data's matrices."""
        arrays = [v for n in nodes for v in [*n.inputs, *n.outputs] if hasattr(v.type, "ndim")]
        arrays = list(dict.fromkeys([*arrays, *outputs]))
        wanted = [
            v
            for node in nodes
            for v in node.inputs
            if v not in self._active
            and (not isinstance(node.op, Elemwise) or self._is_data_matrix(v))
        ]
        results = evaluate([*(v.shape for v in arrays), *wanted], values)
        self._shapes = {v: tuple(map(int, s)) for v, s in zip(arrays, results, strict=False)}
        self._values = dict(zip(wanted, results[len(arrays) :], strict=True))

    def _is_data_matrix(self, variable: Variable) -> bool:
        return variable not in self._varying and variable.type.broadcastable.count(False) >= 2

    def _none(self, rows: int) -> Sparse:
        return sparse.csr_array((rows, self.width), dtype=bool)

    def _of(self, v: Variable) -> Sparse:
        return self._patterns[v] if v in self._active else self._none(prod(self._shapes[v]))

    def _through(self, node: Apply) -> list[Sparse]:
        op, shape = core_op(node), self._shapes.get(node.outputs[0], ())
        moving = [v for v in node.inputs if v in self._active]
        if isinstance(node.op, Elemwise):
            return [self._elementwise(node, shape)] * len(node.outputs)
        if isinstance(node.op, CheckAndRaise):
            return [self._of(node.inputs[0])]
        if selected_inputs(node) and not isinstance(node.op, Blockwise):
            return self._selected(node, moving)
        if isinstance(node.op, WRITING):
            return [self._incremented(node)]
        if is_running_sum(node):
            return [_running(self._of(moving[0]), shape, op.axis or 0)]
        if isinstance(node.op, CAReduce | Softmax | LogSoftmax | CumOp):
            axes = range(moving[0].ndim) if op.axis is None else np.atleast_1d(op.axis)
            pooled = self._pooled(moving[0], axes)
            patterns = [pooled[0] if isinstance(op, CAReduce) else _spread(*pooled, shape)]
        elif is_matrix_product(node) and len(shape) >= 2:
            sides = [k for k in (0, 1) if node.inputs[k] in self._active]
            patterns = [_union([self._factor(node, side, shape) for side in sides])]
        else:
            patterns = [self._by_batch(node, moving, output) for output in node.outputs]
        if not is_affine(node, self._active):
            self._add_interaction(patterns[0], patterns[0])
        return patterns

    def _add_interaction(self, left: Sparse, right: Sparse) -> None:
        self._interactions[id(left), id(right)] = left, right

    def _elementwise(self, node: Apply, shape: tuple[int, ...]) -> Sparse:
        op = core_op(node)
        moving = [v for v in node.inputs[isinstance(op, ps.Second) :] if v in self._active]
        parts = [_spread(self._patterns[v], self._shapes[v], shape) for v in moving]
        pattern = _union(parts)
        if isinstance(op, ps.Mul):
            for matrix in filter(self._is_data_matrix, node.inputs):
                kept = np.broadcast_to(self._values[matrix] != 0, shape).ravel()
                pattern = sparse.csr_array(sparse.diags_array(kept, dtype=bool) @ pattern)
        if isinstance(op, ps.Mul) and len(parts) == 2:
            self._add_interaction(*parts)
        elif not is_affine(node, self._active):
            self._add_interaction(pattern, pattern)
        return pattern

    def _selected(self, node: Apply, moving: list[Variable]) -> list[Sparse]:
        """Run the Op on the elements' positions, and see where each ends up."""
        given = dict(self._values)
        for variable in (node.inputs[k] for k in selected_inputs(node)):
            if is_real(variable):
                given[variable] = np.zeros(self._shapes[variable])
        parts, start = [self._none(1)], 1
        for variable in dict.fromkeys(moving):
            parts.append(self._patterns[variable])
            given[variable] = start + positions(self._shapes[variable]).astype(float)
            start += parts[-1].shape[0]
        stacked = sparse.vstack(parts, format="csr")
        return [_take(stacked, np.ravel(k).astype(np.intp)) for k in evaluate_node(node, given)]

    def _incremented(self, node: Apply) -> Sparse:
        target, source, *indices = node.inputs
        reader = Subtensor if isinstance(node.op, IncSubtensor) else AdvancedSubtensor
        given = {**self._values, target: positions(self._shapes[target]).astype(float)}
        [where] = evaluate_node(reader(node.op.idx_list).make_node(target, *indices), given)
        added = _spread(self._of(source), self._shapes[source], np.shape(where))
        size = prod(self._shapes[target])
        return _union([self._of(target), _gathered(added, np.ravel(where).astype(np.intp), size)])

    def _pooled(self, variable: Variable, axes: Iterable[int]) -> tuple[Sparse, tuple[int, ...]]:
        """The union along some axes, which are kept with a length of one."""
        shape = self._shapes[variable]
        axes = [axis % len(shape) for axis in axes]
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
        cells = np.broadcast_to(positions(kept), shape).ravel()
        return _gathered(self._of(variable), cells, prod(kept)), kept

    def _factor(self, node: Apply, side: int, shape: tuple[int, ...]) -> Sparse:
        """What a matrix product takes from one of its two factors."""
        own, other = node.inputs[side], node.inputs[1 - side]
        if other in self._varying or len(shape) > 2:
            return _spread(*self._pooled(own, [-2 if side else -1]), shape)
        matrix = sparse.csr_array(self._values[other] != 0)
        copies = sparse.eye_array(shape[side], dtype=bool)
        require_entries(matrix.nnz * shape[side])
        mixing = sparse.kron(matrix, copies) if side else sparse.kron(copies, matrix.T)
        return sparse.csr_array(sparse.csr_array(mixing, dtype=bool) @ self._of(own))

    def _by_batch(self, node: Apply, moving: list[Variable], output: Variable) -> Sparse:
        """An Op of which nothing is known ties together all that lies in one member of a batch."""
        batch = node.op.batch_ndim(node) if isinstance(node.op, Blockwise) else 0
        shape, parts = self._shapes[output], []
        for variable in moving:
            if getattr(core_op(node), "b_ndim", 0) == 2 and variable is not node.inputs[0]:
                pooled, kept = self._pooled(variable, [-2])
            else:
                pooled, kept = self._pooled(variable, range(batch, variable.ndim))
                kept = kept[:batch] + (1,) * (len(shape) - batch)
            parts.append(_spread(pooled, kept, shape))
        return _union(parts)


def linked(left: Sparse, right: Sparse) -> Sparse:
    """The pairs of columns, one of each pattern, that share a row."""
    counts = np.diff(left.indptr), np.diff(right.indptr)
    require_block(int(np.minimum(*counts).max(initial=0)))
    work = float(counts[0].astype(float) @ counts[1])
    require_entries(min(work, left.shape[1] ** 2))
    if work > _DENSE_SPEEDUP * left.shape[0] * left.shape[1]:
        dense = [pattern.astype(np.float32).toarray() for pattern in (left, right)]
        return sparse.csr_array(dense[0].T @ dense[1] > 0)
    return sparse.csr_array(left.T @ right)


def colouring(pattern: Sparse) -> Indices:
    """A colour for each column, such that no row has two of one colour; -1 for empty columns."""
    pattern = pattern.sorted_indices()
    colours = np.full(pattern.shape[1], -1)
    ranks = np.arange(pattern.nnz) - np.repeat(pattern.indptr[:-1], np.diff(pattern.indptr))
    colours[pattern.indices] = ranks
    if (colours[pattern.indices] == ranks).all():
        return colours
    clashes, used = linked(pattern, pattern), np.flatnonzero(colours >= 0)
    colours[:] = -1
    for column in used[np.argsort(-np.diff(clashes.indptr)[used], kind="stable")]:
        taken = colours[clashes.indices[clashes.indptr[column] : clashes.indptr[column + 1]]]
        colours[column] = np.argmin(np.bincount(taken + 1, minlength=taken.size + 2)[1:])
    return colours


def _take(pattern: Sparse, rows: Indices) -> Sparse:
    require_entries(np.diff(pattern.indptr)[rows].sum(dtype=float))
    return pattern[rows]


def _spread(pattern: Sparse, own: tuple[int, ...], shape: tuple[int, ...]) -> Sparse:
    if prod(own) == prod(shape):
        return pattern
    return _take(pattern, np.broadcast_to(positions(own), shape).ravel())


def _gathered(pattern: Sparse, cells: Indices, size: int) -> Sparse:
    """Each row of the result is the union of the rows that have its number."""
    entries = (np.ones(cells.size, dtype=bool), (cells, np.arange(cells.size)))
    return sparse.csr_array(sparse.csr_array(entries, shape=(size, cells.size)) @ pattern)


def _running(pattern: Sparse, shape: tuple[int, ...], axis: int) -> Sparse:
    before, length, after = prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])
    require_block(length)
    require_entries(prod(shape) * length / 2)
    triangle = sparse.kron(sparse.eye_array(before), sparse.csr_array(np.tri(length, dtype=bool)))
    mixing = sparse.csr_array(sparse.kron(triangle, sparse.eye_array(after)), dtype=bool)
    return sparse.csr_array(mixing @ pattern)


def _union(parts: Sequence[Sparse]) -> Sparse:
    """Equal patterns stay one object, so that a long elementwise chain costs nothing."""
    distinct = list({id(part): part for part in parts}.values())
    total = sum(distinct[1:], distinct[0])
    return next((part for part in distinct if part.nnz == total.nnz), total)
