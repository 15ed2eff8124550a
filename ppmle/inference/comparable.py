"""Whether two fits' likelihoods are of the same data, so that their ratio means something."""

import numpy as np

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.fitting.observed_values import each_problem
from ppmle.likelihood.partitioned import PartitionedLikelihood
from ppmle.model.distribution import structure
from ppmle.model.distribution.plain import plain_distribution
from ppmle.model.response.declared import data_terms
from ppmle.model.response.univariate import UnivariateResponse, is_univariate
from ppmle.problem.problem import Problem
from ppmle.problem.weights import term_weights
from ppmle.text.wording import listing


def require_same_data(first: Problem, second: Problem) -> None:
    """Observations may be in another order, or split among variables in another way."""
    names = listing(dict.fromkeys(t.name for p in (first, second) for t in data_terms(p.graph)))
    is_same, has_values = _compared(first, second)
    if not is_same:
        is_weighted = any(p.options.weights is not None for p in (first, second))
        what = "values or weights" if is_weighted else "values"
        sizes = f" ({first.nobs} and {second.nobs} observations)" * (first.nobs != second.nobs)
        raise ModelError(
            f"The two fits are of different data: the {what} of {names} differ{sizes}, so their "
            "likelihoods cannot be compared. Fit both to the same rows, on the same scale."
        )
    if None not in (first.nobs, second.nobs) and not has_values and first.nobs != second.nobs:
        raise ModelError(
            f"The two fits are of different data: {first.nobs} and {second.nobs} rows."
        )
    ours, theirs = (set().union(*each_problem(p, _kinds)) for p in (first, second))
    is_observed = all(all(each_problem(p, _is_observed)) for p in (first, second))
    if ours != theirs and has_values and is_observed:
        raise ModelError(
            f"One fit gives {names} probabilities and the other densities, so their likelihoods "
            "cannot be compared."
        )


def _compared(first: Problem, second: Problem) -> tuple[bool, bool]:
    """Whether the observed values agree, and whether there are any. Partitions give only sums."""
    if any(isinstance(p.likelihood, PartitionedLikelihood) for p in (first, second)):
        a, b = (np.sum(each_problem(p, _sums), axis=0) for p in (first, second))
        return bool((np.abs(a - b) <= 1e-12 * a[[0, 1, 1, 0]]).all()), bool(a[0])
    (ours, our_counts), (theirs, their_counts) = _tally(first), _tally(second)
    is_same = np.array_equal(ours, theirs) and np.allclose(our_counts, their_counts, rtol=1e-12)
    return is_same, bool(ours.size)


def _sums(problem: Problem) -> Vector:
    values, counts = _tally(problem)
    return np.array([(counts * v).sum() for v in (1.0, np.abs(values), values, np.cos(values))])


def _is_observed(problem: Problem) -> bool:
    return all(term.observed is not None for term in data_terms(problem.graph))


def _kinds(problem: Problem) -> set[bool]:
    """Whether each observed variable is discrete, which its dtype does not tell."""
    graph = problem.graph
    return {
        UnivariateResponse(term, graph.space).is_discrete
        if is_univariate(term)
        else structure.is_discrete(plain_distribution(term.distribution)[0])
        for term in data_terms(graph)
        if term.distribution is not None
    }


def _tally(problem: Problem) -> tuple[Array, Vector]:
    """The distinct observed values, and how much each counts."""
    graph, values, counts = problem.graph, [np.empty(0)], [np.empty(0)]
    for term, rows in zip(data_terms(graph), term_weights(graph, problem.options), strict=True):
        if term.observed is not None:
            seen = np.ravel(graph.data[term.observed]).astype(float)
            is_by_row = rows.size and seen.size % rows.size == 0
            values.append(seen)
            counts.append(
                np.repeat(rows, seen.size // rows.size) if is_by_row else np.ones(seen.size)
            )
    seen, count = np.concatenate(values), np.concatenate(counts)
    kept = (count > 0) & ~np.isnan(seen)
    distinct, index = np.unique(seen[kept], return_inverse=True)
    return distinct, np.bincount(index, count[kept], distinct.size)
