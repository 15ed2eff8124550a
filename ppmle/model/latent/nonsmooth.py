"""Finds densities whose curvature in the latents says nothing about their integral."""

from collections.abc import Sequence

from pymc.distributions.continuous import AsymmetricLaplaceRV, TruncatedNormalRV
from pytensor.tensor.random.basic import LaplaceRV, ParetoRV, TriangularRV, UniformRV

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.named_dims import as_tensors
from ppmle.model.distribution.structure import family, parameters
from ppmle.model.latent.hierarchy import Hierarchy

# The positions of the parameters that place a kink or an end of the support.
_NONSMOOTH_IN = {
    LaplaceRV: (0,),
    AsymmetricLaplaceRV: (2,),
    TriangularRV: (0, 1, 2),
    UniformRV: (0, 1),
    ParetoRV: (1,),
    TruncatedNormalRV: (2, 3),
}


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
