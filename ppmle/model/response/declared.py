"""A response as the user declared it, before PyMC split off its missing values."""

import numpy as np
from pytensor.tensor.random.basic import BinomialRV, MultinomialRV

from ppmle.arrays import Mask, Vector
from ppmle.graph.evaluation.program import evaluate
from ppmle.model import families
from ppmle.model.data.missing import split_variables
from ppmle.model.reader import ModelGraph
from ppmle.model.terms import Term

# If at least this many rows have limits and all of those are censored, it is no accident.
_TELLING_COUNT = 5


def data_terms(graph: ModelGraph) -> list[Term]:
    """The observed variables and Potentials, without the densities of random effects."""
    return [term for term in graph.terms if term.name not in graph.space.slices]


def declared_name(graph: ModelGraph, term: Term) -> str:
    split = split_variables(graph.model).items()
    return next((name for name, parts in split if parts.observed.name == term.name), term.name)


def observed_cells(graph: ModelGraph, term: Term) -> Mask:
    """A mask in the declared shape of the response that is False where it is missing."""
    name = declared_name(graph, term)
    if name == term.name:
        return np.ones(term.shape if term.observed is None else term.observed_shape, dtype=bool)
    values = graph.at_anchor
    whole = graph.express([graph.deterministics[name]])
    marked = [
        evaluate(whole, values | {term.observed: np.full(term.observed_shape, mark)})[0]
        for mark in (1, 2)
    ]
    return (marked[0] == 1) & (marked[1] == 2)


def observed_rows(graph: ModelGraph, term: Term) -> Mask:
    """A mask over the declared rows, with one True for each row of the term."""
    if declared_name(graph, term) == term.name:
        return np.ones(term.shape, dtype=bool)
    rows = observed_cells(graph, term)
    while rows.sum() > term.n_rows and rows.ndim:
        rows = np.asarray(rows.any(axis=-1))
    return rows if rows.sum() == term.n_rows else np.ones(term.shape, dtype=bool)


def trials(term: Term, graph: ModelGraph) -> Vector:
    """How many observations each row stands for: its trials, if it is a count of successes."""
    count, rv = 1, term.distribution
    if rv is not None and isinstance(rv.owner.op, BinomialRV | MultinomialRV):
        [count] = evaluate(families.parameters(rv)[:1], graph.at_anchor)
    return np.broadcast_to(np.asarray(count, dtype=float), term.shape).ravel()


def has_censoring_by_outcome(graph: ModelGraph, term: Term) -> bool:
    """Whether just the censored rows have limits, as in ``upper=np.where(died, np.inf, time)``.

    That gives the right likelihood, but it does not say how other data would be censored.
    """
    if term.observed is None or term.distribution is None:
        return False
    distribution, axes = families.plain_distribution(term.distribution)
    seen, rows = np.asarray(graph.data[term.observed]), observed_rows(graph, term)
    limits = evaluate(families.censoring_limits(distribution), graph.at_anchor)
    for given in limits:
        limit = np.transpose(given, np.argsort(axes)) if np.ndim(given) == len(axes) else given
        if np.shape(limit) == rows.shape and rows.sum() == seen.size:
            is_set, is_met = np.isfinite(limit[rows]), limit[rows] == seen.ravel()
            if _TELLING_COUNT <= is_set.sum() < seen.size and is_met[is_set].all():
                return True
    return False
