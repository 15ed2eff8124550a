"""The maximum likelihood fit in which a pooled vector of coefficients is free."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ppmle.arrays import Matrix
from ppmle.errors import ModelError
from ppmle.model.data.original import original_data
from ppmle.model.labels import name_of, owner_of
from ppmle.model.latent.coefficients import PooledVector, unpooled_model
from ppmle.model.roles import parents
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.posterior.vectors.draws import points_of
from ppmle.problem.build import build_problem
from ppmle.problem.problem import Problem
from ppmle.problem.starts import Starts
from ppmle.text.wording import counted

_MOST_UNPOOLED = 1000  # A longer pooled vector would take minutes to fit on its own.


class Unpooled(NamedTuple):
    """The likelihood in which a vector is free, its maximum, and why some estimates are lacking."""

    problem: Problem | None
    solution: Solution | None
    obstacle: str = ""


def fit_unpooled(
    problem: Problem, vector: PooledVector, samples: xr.Dataset, draws: Matrix
) -> Unpooled:
    field = vector.field
    n_columns = max(field.shape)
    is_wide = n_columns >= vector.n_rows
    too_few = f"{counted(vector.n_rows, 'row')} of data are too few to determine them"
    if field.size > _MOST_UNPOOLED:
        return Unpooled(None, None, too_few if is_wide else "they are too many to fit unpooled")
    try:
        unpooled = _unpooled_problem(problem, vector)
    except ModelError:
        return Unpooled(
            None, None, too_few if is_wide else "the model cannot be fitted without pooling"
        )
    if is_wide:
        return Unpooled(unpooled, None, too_few)
    # The posterior's centre is a possible point, and is usually near the maximum.
    space, start = unpooled.space, None
    if (points := points_of(unpooled, field, draws, samples)) is not None:
        box = unpooled.box
        start = space.named(box.interior(box.clip(np.median(points, axis=0))))
    try:
        unpooled, solution = unpooled.latents.solve(Starts(start))
    except (ModelError, SearchFailed):
        return Unpooled(unpooled, None, "the search for one found no maximum")
    return Unpooled(unpooled, solution, obstacle_in(solution))


def _unpooled_problem(problem: Problem, vector: PooledVector) -> Problem:
    """The fit's options hold, as far as they concern variables that are still in the likelihood."""
    graph, options = problem.graph, problem.options
    with original_data(graph):
        model = unpooled_model(graph.model, vector)
        terms = [v.name for v in graph.roles.terms if v not in graph.model.free_RVs]
        latents = set(problem.latents.names) - {vector.field.name}
        reached = [rv.name for term in terms for rv in parents(model, model[term])]
        for name in reached:
            above = parents(model, model[name]) if name in latents else []
            reached += [rv.name for rv in above if rv.name not in reached]

        def kept(given: Mapping[Any, Any] | None) -> dict[Any, Any] | None:
            items = (given or {}).items()
            return {name_of(k): v for k, v in items if owner_of(name_of(k), reached)} or None

        changes: dict[str, Any] = {"fixed": kept(options.fixed), "bounds": kept(options.bounds)}
        changes |= {"latent": sorted(latents & set(reached)), "likelihood": terms}
        return build_problem(model, replace(options, quadrature=None, reml=False, **changes))


def obstacle_in(solution: Solution) -> str:
    if solution.is_unbounded:
        return "the likelihood has no maximum"
    if solution.runs_away:
        return "ever larger values fit ever better, as under separation"
    return "the data cannot tell their effects apart"
