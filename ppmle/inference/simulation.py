"""New responses drawn from a fitted model."""

import numpy as np
import xarray as xr

from ppmle.arrays import Seed
from ppmle.fitting.replication import Replicator, checked_draws, generator
from ppmle.fitting.result import Fit
from ppmle.model.layout import Layout
from ppmle.model.response.declared import data_terms


def simulate(fit: Fit, draws: int = 1, *, random_seed: Seed = None) -> xr.Dataset:
    """Draw each observed variable from the fitted model, along a leading ``draw`` dimension."""
    problem, solution = fit.engine("Simulation")
    replicator, rng = Replicator(problem), generator(random_seed)
    terms = data_terms(problem.graph)
    drawn = [replicator.data(solution.point, rng) for _ in range(checked_draws(draws))]
    layout = Layout(tuple(problem.graph.field(t.name, t.observed_shape) for t in terms))
    flat = [np.concatenate([data[t.observed].ravel() for t in terms]) for data in drawn]
    return layout.dataset(np.array(flat), ["draw"])
