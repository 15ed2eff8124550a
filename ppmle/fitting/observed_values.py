"""What a diagnosis says about the observed values, wherever they lie."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ppmle.arrays import Array, Vector
from ppmle.likelihood.partitioned import PartitionedLikelihood
from ppmle.problem.problem import Problem


class Span(NamedTuple):
    """How many values there are, with the lowest and the highest."""

    size: int
    lowest: float
    highest: float

    @property
    def is_constant(self) -> bool:
        return self.lowest == self.highest


def each_problem[T](problem: Problem, function: Callable[..., T], *arguments: Any) -> list[T]:
    """``function(problem, *arguments)`` wherever there are rows: here, or on each partition."""
    if not isinstance(problem.likelihood, PartitionedLikelihood):
        return [function(problem, *arguments)]
    return problem.likelihood.partitions.map(lambda part: function(part.problem, *arguments))


def observed_spans(problem: Problem) -> dict[str, Span]:
    return _merged(each_problem(problem, _observed))


def perfect_spans(problem: Problem, x: Vector, start: Vector) -> dict[str, Span]:
    """The observations that are certain at ``x``, and were not at the start.

    Raises ``ModelError`` if the likelihood has no rows.
    """
    return _merged(each_problem(problem, _perfect, x, start))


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
    perfect = np.split((np.abs(now) < 1e-7) & (before != now), ends[:-1])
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
