"""Saves a fit, with what it needs in place of its model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from ppmle.arrays import Matrix, Vector, irregular
from ppmle.errors import ModelError
from ppmle.fitting.quantities.estimates import derived_estimates
from ppmle.fitting.quantities.nulls import default_nulls
from ppmle.fitting.result import Fit
from ppmle.fitting.stored import Derived, Stored
from ppmle.io import container
from ppmle.io.codec import Encoder, Unstorable
from ppmle.model.data.fingerprints import fingerprint
from ppmle.model.data.restoring import likelihood_data
from ppmle.model.outline import Outline
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import Lookup
from ppmle.problem.problem import Problem

# Deterministics are kept, smallest first, up to this many elements times parameters.
_MOST_CELLS = 2_000_000


def save(fit: Fit, path: str | PathLike[str]) -> None:
    """Write a fit to a netCDF file, which ``load`` reads. Neither uses pickle.

    The file has the fit and its Deterministics' estimates, but not the model or the data. It
    replaces any earlier file only once it is complete.

    Args:
        fit: The fit.
        path: Where to write it, by convention with the suffix ``.nc``.

    Raises:
        ModelError: The file cannot be written.
    """
    if not isinstance(fit, Fit):
        raise ModelError(f"save takes the result of ppmle.fit first, not a {type(fit).__name__}.")
    stored = fit.stored or _stored(*fit.engine("Saving"))
    cov_options = {name: value for name, value in fit.cov_options.items() if _is_data(value)}
    detached = replace(fit, problem=None, solution=None, stored=stored, cov_options=cov_options)
    container.write(detached, path)


def _stored(problem: Problem, solution: Solution) -> Stored:
    options = {name: value for name, value in problem.options.given.items() if _is_data(value)}
    observed, constant = (
        {name: fingerprint(values) for name, values in data.items()}
        for data in (
            ({}, {}) if isinstance(problem.graph, Outline) else likelihood_data(problem.graph)
        )
    )
    points = _probes(problem, solution)
    return Stored(
        deterministics=_deterministics(problem, solution),
        options=options,
        omitted=tuple(name for name in problem.options.given if name not in options),
        settings=replace(problem.settings, on_step=None),
        solution=solution,
        box=(problem.box.lower, problem.box.upper),
        observed=observed,
        constant=constant,
        probes=tuple((x, problem.likelihood.value(x)) for x in points),
        conditions=condition_values(problem, points),
        angles=problem.space.angles,
        has_exact_ranges=True,
    )


def condition_values(problem: Problem, points: Sequence[Vector]) -> Matrix:
    """What tells these constraints from others: their bounds, and their values at the points."""
    if not (conditions := problem.conditions):
        return np.zeros((0, 0))
    return np.array([conditions.lower, conditions.upper, *map(conditions.function.value, points)])


def _probes(problem: Problem, solution: Solution) -> list[Vector]:
    """The estimate and a point beside it, since a coefficient of zero hides its predictor."""
    box, x = problem.box, solution.point
    wobble = irregular(x.size) * solution.units / np.sqrt(x.size)
    beside = box.interior(x + np.where(problem.space.discrete, 0, wobble))
    # On an unbounded spike, the last digits of the data decide the value.
    return [x, beside] if np.isfinite(solution.loglik) else [box.interior(solution.path[0][0])]


def _deterministics(problem: Problem, solution: Solution) -> dict[str, Derived]:
    found, lookup = {}, Lookup(problem, solution)
    for name in problem.graph.deterministics:
        # One that depends on random effects, or on an unestimated variable, has nothing to keep.
        with suppress(ModelError):
            found[name] = lookup.variable(name)
    kept, room = {}, _MOST_CELLS
    for quantity in sorted(found.values(), key=lambda quantity: quantity.size):
        if (room := room - quantity.size * problem.space.size) < 0:
            break
        nulls = default_nulls(quantity, problem, solution)
        estimates = derived_estimates(quantity.function, problem, solution)
        kept[quantity.name] = Derived(
            quantity.field, estimates, quantity.lower, quantity.upper, nulls
        )
    return {name: kept[name] for name in found if name in kept}


def _is_data(value: Any) -> bool:
    try:
        Encoder().encode(value)
    except Unstorable:
        return False
    return True
