"""A hierarchical model for groups that it was not fitted to."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import permutations
from math import prod

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.timeseries import RandomWalkRV
from pytensor.graph import Apply, Variable
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor, indices_from_subtensor

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.analysis.sparsity import Sparsity
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.rebuilding import rebuild
from ppmle.model.latent.hierarchy import build_hierarchy
from ppmle.model.new_data.substitution import containers
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms

# Relative. Elements that were computed alike differ by no more than this.
_ROUNDING = 1e-12
# Any value of a standardised effect at which the effect does not vanish.
SOME_EFFECT = 0.7


def with_new_groups(
    graph: ModelGraph, latents: Sequence[str], new_groups: Collection[str]
) -> ModelGraph:
    """The data's terms, with independent standard normals as the coordinates of ``new_groups``.

    Where all groups have the same distribution, a code past the last is as good as any other.
    """
    joint = build_hierarchy(graph, latents, new_groups).graph
    model, space, substitutes = joint.model, joint.space, dict(joint.substitutes)
    # No two parameters or known effects are alike here, and all the new ones are.
    point = np.where(space.mask(*new_groups), SOME_EFFECT, joint.generic_point)
    outputs = [*model.observed_RVs, *joint.deterministics.values()]
    random = dependents(outputs, [model[name] for name in new_groups])
    for node in nodes_of(outputs, AdvancedSubtensor):
        if node.inputs[0] in random:
            inputs = rebuild(node.inputs, replace=substitutes)
            substitutes[node.outputs[0]] = _with_clipped_codes(node, inputs, space.values(point))
    return replace(joint, substitutes=substitutes).with_terms_of(model[t.name] for t in joint.terms)


def is_shared_by_groups(graph: ModelGraph, name: str) -> bool:
    """Whether the effect has no groups: it is a walk, or a row depends on most of its values."""
    symbol, rows = graph.space.parameter(name).coordinates, [t.logp for t in data_terms(graph)]
    random = dependents(rows, [symbol])
    sums = (node.inputs[0] for node in nodes_of(rows, CumOp) if not node.op.axis)
    if isinstance(graph.model[name].owner.op, RandomWalkRV) or not random.isdisjoint(sums):
        return True
    picks = nodes_of(rows, AdvancedSubtensor)
    if any(node.inputs[0] in random and node.inputs[1].dtype != "bool" for node in picks):
        return False
    # A basis is zero in places that depend on its predictor, and an indicator matrix is not.
    predictors = [v for v in containers(graph).values() if v.type.ndim == 1]
    others = [*(other for other in graph.space.inputs if other is not symbol), *predictors]
    size = prod(symbol.type.shape)
    patterns = Sparsity(rows, {symbol: slice(0, size)}, others, graph.at_anchor).patterns
    return any(2 * np.diff(pattern.indptr).max(initial=0) > size for pattern in patterns)


def whitened_by(
    outputs: Sequence[Variable], effects: Collection[Variable], data: Collection[Variable]
) -> bool:
    """Whether effects are multiplied by the Cholesky factor of a kernel of these data."""
    cholesky = {node.outputs[0] for node in nodes_of(outputs, Cholesky)}
    factors = dependents(outputs, cholesky & dependents(outputs, data))
    random = dependents(outputs, effects)
    pairs = (pair for node in nodes_of(outputs, Dot) for pair in permutations(node.inputs))
    return any(a in factors and b in random for a, b in pairs)


def _with_clipped_codes(node: Apply, inputs: list[Variable], values: Values) -> Variable:
    """The lookup, with any code past the last taken as the last if all elements are equal."""
    [array] = evaluate(inputs[:1], values)
    indices = indices_from_subtensor(inputs[1:], node.op.idx_list)
    clipped = {
        index: pt.minimum(index, array.shape[axis] - 1).astype(index.dtype)
        for axis, index in enumerate(indices)
        if isinstance(index, pt.TensorVariable)
        and "int" in index.dtype
        and np.allclose(array, array.take([0], axis), rtol=_ROUNDING, atol=0)
    }
    return node.clone_with_new_inputs([clipped.get(v, v) for v in inputs], strict=False).outputs[0]
