"""A response as the user declared it, before PyMC split off its missing values."""

import numpy as np

from ppmle.arrays import Mask
from ppmle.model.graph.program import evaluate
from ppmle.model.reader import ModelGraph
from ppmle.model.terms import Term


def data_terms(graph: ModelGraph) -> list[Term]:
    """The observed variables and Potentials, without the densities of random effects."""
    return [term for term in graph.terms if term.name not in graph.space.slices]


def declared_name(graph: ModelGraph, term: Term) -> str:
    stem = term.name.removesuffix("_observed")
    was_split = stem in graph.deterministics and f"{stem}_unobserved" in graph.model.named_vars
    return stem if was_split else term.name


def observed_cells(graph: ModelGraph, term: Term) -> Mask:
    """A mask in the declared shape of the response that is False where it is missing."""
    name = declared_name(graph, term)
    if name == term.name:
        return np.ones(term.shape if term.observed is None else term.observed_shape, dtype=bool)
    values = graph.space.values(graph.anchor)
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
