"""Checks that the partitions declare one model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.fitting.partitions.partition import NoObservations, Partition, probe_point
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.model.data.original import fingerprint
from ppmle.model.layout import Field
from ppmle.problem.problem import Problem
from ppmle.problem.rows.weights import weight_cautions
from ppmle.text.wording import listing

_FEW_ROWS = 50  # The client builds a model of this many rows, for its names and supports.
# How far from the centre, on the unconstrained scale, the partitions' models are compared.
_PROBE_STEP = 0.1
# Relative: bounds that were worked out in the same way differ by rounding at most.
_SAME_BOUND = 1e-12

# Each parameter's labels, and its support: the bounds, and its value at a point of the coordinates.
type Parameters = Mapping[str, tuple[Field, tuple[Array, ...]]]


class PartitionSummary(NamedTuple):
    """What the client needs to know of a partition's model."""

    number: int
    signature: Vector
    # The rows of its DataFrame, and those of its likelihood.
    length: int
    n_rows: int
    nobs: int
    parameters: Parameters
    deterministics: Mapping[str, Vector]
    initial: Vector
    is_mixture: bool
    weight_cautions: tuple[str, ...]


def summarise(partition: Partition) -> PartitionSummary | None:
    try:
        problem = partition.problem
    except NoObservations:
        return None
    return PartitionSummary(
        partition.number,
        partition.signature,
        len(partition.rows),
        problem.n_rows,
        problem.nobs or 0,
        _parameters(problem),
        deterministic_fingerprints(problem),
        problem.graph.initial,
        problem.is_mixture,
        weight_cautions(problem.options.weights),
    )


def _parameters(problem: Problem) -> Parameters:
    values = problem.space.named(probe_point(problem.box, _PROBE_STEP))
    return {
        p.field.name: (p.field, (*p.chart.limits, *p.chart.box, values[p.field.name]))
        for p in problem.space.parameters
    }


def deterministic_fingerprints(problem: Problem) -> dict[str, Vector]:
    """A fingerprint of each Deterministic, which differs among partitions if it uses their rows."""
    graph, found = problem.graph, {}
    values = graph.space.values(probe_point(problem.box, _PROBE_STEP))
    for name, variable in graph.deterministics.items():
        if set(graph.free_names_in(name)) <= graph.space.slices.keys():
            with suppress(*IMPOSSIBLE), np.errstate(all="ignore"):
                found[name] = fingerprint(evaluate(graph.express([variable]), values)[0])
    return found


def require_agreement(summaries: Sequence[PartitionSummary]) -> None:
    first, *others = summaries
    for other in others:
        if found := _difference(first.parameters, other.parameters):
            raise ModelError(
                f"Partitions {first.number} and {other.number} (counting from 0) disagree: "
                f"{found}. Every partition must declare the same parameters, so work out "
                "levels, shapes and bounds from all the data, outside build."
            )


def built_again(partition: Partition, rows: pd.DataFrame) -> Problem:
    """The problem of other rows. Raises if its parameters differ, or whatever build raises."""
    problem = partition.builder(rows)
    if found := _difference(_parameters(partition.problem), _parameters(problem)):
        raise ModelError(found)
    return problem


def _difference(ours: Parameters, theirs: Parameters) -> str:
    """How they differ, if they do."""
    if lone := sorted(ours.keys() ^ theirs.keys()):
        return f"the likelihood of only one has {listing(lone)}"
    if list(ours) != list(theirs):
        return f"one declares {listing(ours)} in that order, and the other {listing(theirs)}"
    for name, (one, support) in ours.items():
        other, other_support = theirs[name]
        if one.dims != other.dims:
            return f"{name} has the dims {one.dims} in one and {other.dims} in the other"
        for dim, a, b in zip(one.dims, one.coords, other.coords, strict=True):
            if not a.equals(b):
                return f"along {dim}, {name} has {listing(a)} in one and {listing(b)} in the other"
        if not all(map(_is_close, support, other_support)):
            ranges = [f"{s[0].min():g} to {s[1].max():g}" for s in (support, other_support)]
            shown = f" ({ranges[0]} and {ranges[1]})" if ranges[0] != ranges[1] else ""
            return f"{name} has different supports{shown}, which bounds= can replace"
    return ""


def _is_close(a: Array, b: Array) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b, _SAME_BOUND, 0, equal_nan=True)


def fewest_rows(partition: Partition) -> pd.DataFrame:
    """The first few rows, or as many more as it takes to declare the same parameters."""
    count = _FEW_ROWS
    while count < len(partition.rows):
        with suppress(Exception):  # build may fail in any way on rows that it was not meant for.
            built_again(partition, partition.rows.iloc[:count])
            break
        count *= 8
    return partition.rows.iloc[:count].copy()
