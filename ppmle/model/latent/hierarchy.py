"""The joint model in the coordinates in which the latents are integrated, for old or new groups."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import AsymmetricLaplaceRV, TruncatedNormalRV
from pymc.distributions.timeseries import RandomWalkRV
from pytensor.graph import Apply, Variable
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import LaplaceRV, ParetoRV, TriangularRV, UniformRV
from pytensor.tensor.subtensor import AdvancedSubtensor, indices_from_subtensor

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.analysis.sparsity import Sparsity
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.graph.rebuilding import rebuild
from ppmle.model.families import family, parameters
from ppmle.model.latent.parametrisation import LatentVariable
from ppmle.model.new_data.substitution import containers
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.model.space import Parameter, Space
from ppmle.model.support import charts
from ppmle.model.terms import Term, evaluable

# The positions of the parameters that place a kink or an end of the support.
_NONSMOOTH_IN = {
    LaplaceRV: (0,),
    AsymmetricLaplaceRV: (2,),
    TriangularRV: (0, 1, 2),
    UniformRV: (0, 1),
    ParetoRV: (1,),
    TruncatedNormalRV: (2, 3),
}
_ROUNDING = 1e-12  # Relative. Elements that were computed alike differ by no more than this.
SOME_EFFECT = 0.7  # Any value of a standardised effect at which the effect does not vanish.


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """``graph.space`` holds the parameters, then the latents in their standard coordinates.

    ``graph.terms`` are those of the data, and ``densities`` those of the latents' coordinates.
    """

    graph: ModelGraph
    latents: tuple[str, ...]
    densities: tuple[Term, ...]
    start: Vector

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.graph.terms, *self.densities

    @property
    def n_data_terms(self) -> int:
        return len(self.graph.terms)

    @property
    def parameters(self) -> Space:
        space = self.graph.space
        return Space(space.parameters[: len(space.parameters) - len(self.latents)], space.data)

    @property
    def latent_variables(self) -> tuple[Parameter, ...]:
        return tuple(map(self.graph.space.parameter, self.latents))

    def with_data(self, changes: Values) -> "Hierarchy":
        return replace(self, graph=self.graph.with_data(changes))


def build_hierarchy(
    graph: ModelGraph, latents: Sequence[str], new_groups: Collection[str] = ()
) -> Hierarchy:
    """The latents in ``new_groups`` get independent standard normals as their coordinates."""
    old = graph.space
    kept = [p for p in old.parameters if p.name not in latents]
    integrated = [p for p in old.parameters if p.name in latents]
    for parameter in kept:
        if depends_on([parameter.natural], [p.coordinates for p in integrated]):
            raise ModelError(
                f"The range of {parameter.name} is set by a variable that is integrated "
                "out. Add it to latent=, or give it a fixed range with bounds=."
            )
    initial = old.layout.split(graph.initial)
    substitutes, known = dict(graph.substitutes), graph.at_anchor
    standard, densities, walks = [], [], []
    for parameter in integrated:
        name = parameter.name
        latent = LatentVariable(graph, name, substitutes, known)
        form = latent.for_new_groups() if name in new_groups else latent.for_integration()
        shape = form.coordinates.type.shape
        substitutes[graph.model[name]] = typed_as(graph.model[name], form.value)
        known[form.coordinates] = np.full(shape, np.where(np.isfinite(form.start), form.start, 0.0))
        chart = charts.Interval(*charts.full_limits(shape, -np.inf, np.inf))
        [value] = as_tensors([form.value])
        standard.append(Parameter(parameter.field, chart, form.coordinates, value))
        for logp in (evaluable(name, [density])[0] for density in form.densities):
            densities.append(Term(name, logp, np.shape(evaluate([logp], known)[0]), None))
        walks += [form.walk] if form.walk else []
    for walk in walks:
        substitutes |= walk.shortcut(substitutes)

    space = Space((*kept, *standard), old.data)
    joint = replace(graph, space=space, substitutes=substitutes, initial=space.layout.join(initial))
    joint = joint.with_terms_of(v for v in graph.roles.terms if v.name not in latents)
    start = np.concatenate([np.empty(0), *(known[p.coordinates].ravel() for p in standard)])
    names = tuple(p.name for p in standard)
    return Hierarchy(joint, names, tuple(term for term in densities if term.n_rows), start)


def nonsmooth_terms(hierarchy: Hierarchy, effects: Sequence[str]) -> list[str]:
    """The responses whose kinks, steps or ends move with the latents, and latents with kinks."""
    graph, names = hierarchy.graph, [*effects, *hierarchy.latents]
    inner = [p.coordinates for p in graph.space.parameters if p.name in names]
    found = [name for name in hierarchy.latents if family(graph.model[name]) is AsymmetricLaplaceRV]
    for term in (term for term in graph.terms if term.distribution is not None):
        logp = [term.logp]
        if any(depends_on(logp, [u]) and not depends_on(logp, [u], smoothly=True) for u in inner):
            found.append(term.name)
        outputs = as_tensors([term.distribution])
        moving = dependents(outputs, inner)
        for rv in (node.default_output() for node in nodes_of(outputs, tuple(_NONSMOOTH_IN))):
            if any(parameters(rv)[k] in moving for k in _NONSMOOTH_IN.get(family(rv), ())):
                found.append(term.name)
    return list(dict.fromkeys(found))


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
