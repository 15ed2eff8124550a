"""New responses drawn from a fitted model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arguments import checked_count, generator
from ppmle.arrays import Seed
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.graph.analysis.dependence import dependents
from ppmle.inference.prediction.scenario import Names, Scenario
from ppmle.model.response.drawing import Sampler
from ppmle.model.terms import Term


def simulate(
    fit: Fit,
    draws: int = 1,
    *,
    data: Any = None,
    coords: Mapping[str, Any] | None = None,
    var_names: Names = None,
    censored: bool = True,
    series: bool = False,
    random_seed: Seed = None,
) -> xr.Dataset:
    """Draw each observed variable from the model at its estimates. Any latents are redrawn.

    Args:
        fit: The fit.
        draws: How many data sets to draw.
        data: New values of ``pm.Data`` by name, or a DataFrame for a formula, as for ``predict``.
        coords: New labels for dims whose length changes.
        var_names: The observed variables to return. By default, all.
        censored: False draws a ``pm.Censored`` response without its limits.
        series: Whether the new rows are one whole series, as for ``predict``.
        random_seed: Makes the draws repeatable.

    Returns:
        Each observed variable, with the data sets along a first dimension ``draw``.

    Raises:
        ModelError: A term is a Potential, or a CustomDist with no way to draw from it.
    """
    draws, rng = checked_count("draws", draws), generator(random_seed)
    scenario = Scenario(
        fit, "Simulation", data, coords, censored=censored, conditional=False, series=series
    )
    if scenario.rows:
        scenario.rows.require_distinct_groups()
    wanted = scenario.names(var_names, deterministics=False)
    graph, terms = scenario.graph, list[Term]()
    for name in _with_parents(scenario, wanted):
        graph, term = scenario.response(name, graph)
        terms.append(term)
    sampler = Sampler(graph, scenario.latents(), [*scenario.discrete_latents(), *terms])
    x = scenario.state.some_point
    drawn = [sampler.draw(x, rng) for _ in range(draws)]
    variables = {}
    for term in (term for term in terms if term.name in wanted):
        field = scenario.field(graph, term)
        values = np.array([one[term.observed] for one in drawn])
        if values.shape[1:] != field.shape:
            raise ModelError(
                f"PyMC draws {term.name} in shape {values.shape[1:]}, not {field.shape}."
            )
        variables[term.name] = field.labelled(values, ["draw"])
    return scenario.as_declared(xr.Dataset(variables, {"draw": np.arange(draws)}))


def _with_parents(scenario: Scenario, wanted: list[str]) -> list[str]:
    """A response that another depends on is drawn too, whether or not it is returned."""
    latents = [term.logp for term in scenario.discrete_latents()]
    graphs = [*latents, *(scenario.terms[name].logp for name in wanted)]
    while True:
        needed = [
            name
            for name, term in scenario.terms.items()
            if name in wanted or not dependents(graphs, [term.observed]).isdisjoint(graphs)
        ]
        if len(latents) + len(needed) == len(graphs):
            return needed
        graphs = [*latents, *(scenario.terms[name].logp for name in needed)]
