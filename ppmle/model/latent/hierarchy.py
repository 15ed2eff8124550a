"""The joint model in the coordinates in which the latents are integrated, and its kinks in them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pymc.distributions.continuous import AsymmetricLaplaceRV, TruncatedNormalRV
from pytensor.tensor.random.basic import LaplaceRV, ParetoRV, TriangularRV, UniformRV

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.model.distribution.structure import family, parameters
from ppmle.model.latent.parametrisation import LatentVariable
from ppmle.model.reader import ModelGraph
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
    """The responses whose kinks or ends move with the latents, and the latents that have kinks."""
    graph, names = hierarchy.graph, [*effects, *hierarchy.latents]
    inner = [p.coordinates for p in graph.space.parameters if p.name in names]
    found = [name for name in hierarchy.latents if family(graph.model[name]) is AsymmetricLaplaceRV]
    for term in (term for term in graph.terms if term.distribution is not None):
        outputs = as_tensors([term.distribution])
        moving = dependents(outputs, inner)
        for rv in (node.default_output() for node in nodes_of(outputs, tuple(_NONSMOOTH_IN))):
            if any(parameters(rv)[k] in moving for k in _NONSMOOTH_IN.get(family(rv), ())):
                found.append(term.name)
    return list(dict.fromkeys(found))
