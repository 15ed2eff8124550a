"""Finds densities whose curvature in the latents says nothing about their integral."""

from collections.abc import Sequence

from pytensor.graph.traversal import ancestors

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.named_dims import as_tensors
from ppmle.model.latent.hierarchy import Hierarchy
from ppmle.model.latent.standard_forms import arguments, family

# The arguments that place a kink or an end of the support.
_ROUGH_ARGUMENTS = {
    "laplace": (0,),
    "asymmetriclaplace": (2,),
    "triangular": (0, 1, 2),
    "uniform": (0, 1),
    "pareto": (1,),
    "truncated_normal": (2, 3),
}
_KINKED = ("asymmetriclaplace",)


def nonsmooth_terms(hierarchy: Hierarchy, effects: Sequence[str]) -> list[str]:
    """The responses whose kinks or ends move with the latents, and the latents that have kinks."""
    graph, names = hierarchy.graph, [*effects, *hierarchy.latents]
    inner = [p.coordinates for p in graph.space.parameters if p.field.name in names]
    found = [name for name in hierarchy.latents if family(graph.model[name]) in _KINKED]
    for term in (term for term in hierarchy.terms if term.distribution is not None):
        outputs = as_tensors([term.distribution])
        moving = dependents(outputs, inner)
        for variable in (v for v in ancestors(outputs) if v.owner):
            if any(
                arguments(variable)[k] in moving for k in _ROUGH_ARGUMENTS.get(family(variable), ())
            ):
                found.append(term.name)
    return list(dict.fromkeys(found))
