"""What a diagnosis says about the observed values, wherever they lie."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Array, Vector
from ppmle.problem.problem import Problem

# A probability whose logarithm is this near to 0 counts as 1.
_CERTAIN = 1e-7


class Span(NamedTuple):
    """How many values there are, with the lowest and the highest."""

    size: int
    lowest: float
    highest: float

    @property
    def is_constant(self) -> bool:
        return self.lowest == self.highest


def observed_spans(problem: Problem) -> dict[str, Span]:
    return _merged(problem.blocks.map(lambda block: _observed(block.problem)))


def perfect_spans(problem: Problem, x: Vector, start: Vector) -> dict[str, Span]:
    """The observations that are certain at ``x``, and were not at the start.

    Raises ``ModelError`` if the likelihood has no rows.
    """
    return _merged(problem.blocks.map(lambda block: _perfect(block.problem, x, start)))


def _observed(problem: Problem) -> dict[str, Span]:
    graph = problem.graph
    return {t.name: _span(graph.data[t.observed]) for t in graph.terms if t.observed is not None}


def _perfect(problem: Problem, x: Vector, start: Vector) -> dict[str, Span]:
    latents = problem.latents
    graph, terms = latents.graph, latents.graph.terms
    now, before = latents.pointwise(x), latents.pointwise(start)
    ends = np.cumsum([term.n_rows for term in terms])
    if now.size != ends[-1]:
        return {}
    perfect = np.split((np.abs(now) < _CERTAIN) & (before != now), ends[:-1])
    return {
        term.name: _span(np.ravel(graph.data[term.observed])[rows])
        for term, rows in zip(terms, perfect, strict=True)
        if rows.any() and term.observed is not None and term.observed_shape == term.shape
    }


def _span(values: Array) -> Span:
    return Span(np.size(values), float(np.min(values)), float(np.max(values)))


def _merged(parts: Iterable[dict[str, Span]]) -> dict[str, Span]:
    merged: dict[str, Span] = {}
    for name, (size, low, high) in (item for part in parts for item in part.items()):
        known = merged.get(name, Span(0, low, high))
        merged[name] = Span(known.size + size, min(known.lowest, low), max(known.highest, high))
    return merged
