"""Decides which discrete variables of a model are latent. The others are parameters."""

import pymc as pm
from pytensor.graph import Variable

from ppmle.model.data.missing import missing_names
from ppmle.model.data.snapshot import take_snapshot
from ppmle.model.families import is_discrete
from ppmle.model.roles import assign_roles, parents
from ppmle.problem.options import Options

# Fewer values with a fixed prior are a few unknown totals or switchpoints, not a sample of units.
_SEVERAL = 5


def discrete_latents(model: pm.Model, options: Options) -> list[str]:
    """Missing values, and arrays that have a value for each of several units."""
    if options.latent is not None or not any(map(is_discrete, model.free_RVs)):
        return []
    starts, missing, names = take_snapshot(model).starts, missing_names(model), list[str]()

    def is_latent(rv: Variable) -> bool:
        return rv.name in missing or starts[rv].size >= (2 if parents(model, rv) else _SEVERAL)

    # The distribution of one latent can bring in another, as a site's presence does a visit's.
    while True:
        reached = assign_roles(model, options.likelihood, names).parameters
        if (found := [rv.name for rv in reached if is_discrete(rv) and is_latent(rv)]) == names:
            return names
        names = found
