"""The ``weights=`` argument: how many times each observation counts."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.problem.problem import Problem
from ppmle.problem.rows import per_observation
from ppmle.text.wording import counted

_FRACTIONAL = (
    "The weights are not whole numbers, yet they count as frequencies. For sampling weights, use "
    'with_cov("cluster") with each sampled unit as a group.'
)


def with_weights(problem: Problem, weights: Any) -> Problem:
    if weights is None:
        return problem
    counts = observation_weights(problem.graph, weights)
    if problem.likelihood.row_of_observation is not None:
        raise ModelError("weights= cannot be used with these random effects.")
    # The densities of random effects come last among the terms, and count once.
    rows = np.ones(sum(term.n_rows for term in problem.graph.terms))
    rows[: counts.size] = counts
    terms = data_terms(problem.graph)
    points = np.concatenate([np.full(t.n_rows, (t.nobs or 0) / t.n_rows) for t in terms])
    notes = [f"Frequency weights on {counted(counts.size, 'row')}."]
    notes += [] if (counts == np.round(counts)).all() else [_FRACTIONAL]
    return replace(
        problem,
        likelihood=problem.likelihood.weighted(rows),
        nobs=max(round(float(counts @ points)), 1),
        notes=(*problem.notes, *notes),
        options=replace(problem.options, weights=counts),
    )


def require_unweighted_density(graph: ModelGraph, purpose: str) -> None:
    """Weights inside a density would be squared along with its score."""
    for term in data_terms(graph):
        if hasattr(graph.model[term.name].tag, "total_weight"):
            raise ModelError(
                f"{purpose} cannot count the weights inside the density of {term.name}. Leave "
                "weighted() out of the formula, and pass weights= to ppmle.fit."
            )


def observation_weights(graph: ModelGraph, weights: Any) -> Vector:
    """The checked weight of each observation, one observed variable after another."""
    if whole := [term.name for term in data_terms(graph) if not term.is_divisible]:
        raise ModelError(
            f"weights: PyMC gives one log density for the whole of {whole[0]}, so there is no "
            "term for each observation to weight."
        )
    given = per_observation(graph, weights, "weights", default=1.0)
    try:
        counts = given.astype(float)
    except (TypeError, ValueError):
        raise ModelError("weights must be numbers, one for each observation.") from None
    if (bad := ~np.isfinite(counts) | (counts < 0)).any():
        raise ModelError(
            f"weights must be finite and not negative, but that of observation {bad.argmax()} "
            f"(counting from 0) is {counts[bad.argmax()]:g}."
        )
    if not counts.any():
        raise ModelError("All the weights are zero, so no observation is left.")
    return counts
