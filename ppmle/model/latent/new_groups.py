"""A hierarchical model for groups that it was not fitted to."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor, indices_from_subtensor

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import core_op
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.rebuilding import rebuild
from ppmle.model.latent.hierarchy import build_hierarchy
from ppmle.model.reader import ModelGraph


def with_new_groups(
    graph: ModelGraph, latents: Sequence[str], fresh: Collection[str]
) -> ModelGraph:
    """The data's terms, with independent standard normals as the coordinates of ``fresh``.

    Where all groups have the same distribution, a code past the last is as good as any other.
    """
    whole = build_hierarchy(graph, latents, fresh).graph
    model, space, substitutes = whole.model, whole.space, dict(whole.substitutes)
    # No two parameters or known effects are alike here, and all the fresh ones are.
    lower, upper = space.box
    point = whole.anchor + np.minimum(upper - lower, 1) * np.cos(np.arange(space.size) + 1) / 10
    for name in fresh:
        point[space.slices[name]] = 0.7
    outputs = [*model.observed_RVs, *whole.deterministics.values()]
    random = dependents(outputs, [model[name] for name in fresh])
    for node in toposort(outputs):
        if isinstance(node.op, AdvancedSubtensor) and node.inputs[0] in random:
            inputs = rebuild(node.inputs, replace=substitutes)
            substitutes[node.outputs[0]] = _open_ended(node, inputs, space.values(point))
    return replace(whole, substitutes=substitutes).with_terms_of(model[t.name] for t in whole.terms)


def whitened_by(
    outputs: Sequence[Variable], effects: Collection[Variable], data: Collection[Variable]
) -> bool:
    """Whether effects are multiplied by the Cholesky factor of a kernel of these data."""
    nodes, moved = list(toposort(outputs)), dependents(outputs, data)
    roots = [n.outputs[0] for n in nodes if isinstance(core_op(n), Cholesky)]
    factors = dependents(outputs, moved.intersection(roots))
    random = dependents(outputs, effects)
    products = (node for node in nodes if isinstance(core_op(node), Dot))
    return any(a in factors and b in random for n in products for a, b in permutations(n.inputs))


def _open_ended(node: Apply, inputs: list[Variable], values: Values) -> Variable:
    with np.errstate(all="ignore"):
        [array] = evaluate(inputs[:1], values)
    indices = indices_from_subtensor(inputs[1:], node.op.idx_list)
    clipped = {
        index: pt.minimum(index, array.shape[axis] - 1).astype(index.dtype)
        for axis, index in enumerate(indices)
        if isinstance(index, pt.TensorVariable)
        and "int" in index.dtype
        and np.allclose(array, array.take([0], axis), rtol=1e-12, atol=0)
    }
    return node.clone_with_new_inputs([clipped.get(v, v) for v in inputs], strict=False).outputs[0]
