"""The ``weights=`` argument: how many times each observation counts."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.model.formula.rows import formula_of
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.rows.alignment import per_observation
from ppmle.text.wording import counted

_FRACTIONAL = (
    "The weights are not whole numbers, yet they count as frequencies. For sampling weights, use "
    'with_cov("cluster") with each sampled unit as a group.'
)


def term_weights(graph: ModelGraph, options: Options) -> list[Vector]:
    """How many times each observation counts, in each term of the data.

    Ask this, and not the likelihood: with random effects, its rows are whole groups.
    """
    ends = np.cumsum([term.n_rows for term in data_terms(graph)])
    return np.split(np.ones(ends[-1]) if options.weights is None else options.weights, ends[:-1])


def row_weights(problem: Problem) -> Vector:
    """How much each row of the first response counts, with any ``weighted()`` of its formula."""
    formula = formula_of(problem.declared)
    inner = 1.0 if formula is None or formula.response.weights is None else formula.response.weights
    return term_weights(problem.graph, problem.options)[0] * inner


def with_weighted_count(problem: Problem) -> Problem:
    """The problem with the number of observations that its weights stand for, and their notes."""
    if (counts := problem.options.weights) is None:
        return problem
    terms = data_terms(problem.graph)
    points = np.concatenate([np.full(t.n_rows, (t.nobs or 0) / t.n_rows) for t in terms])
    notes = (f"Frequency weights on {counted(counts.size, 'row')}.", *weight_cautions(counts))
    nobs = max(round(float(counts @ points)), 1)
    return replace(problem, nobs=nobs, notes=(*problem.notes, *notes))


def weight_cautions(counts: Vector | None) -> tuple[str, ...]:
    return () if counts is None or (counts == np.round(counts)).all() else (_FRACTIONAL,)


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
