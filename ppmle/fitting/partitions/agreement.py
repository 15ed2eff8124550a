"""Checks that the partitions declare one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.fitting.partitions.partition import Partition, ProblemBuilder, probe_point
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.model.data.fingerprints import fingerprint, is_same
from ppmle.model.layout import Field
from ppmle.model.roles import free_variables_in
from ppmle.problem.problem import Problem
from ppmle.problem.weights import weight_cautions
from ppmle.text.wording import listing

_FEW_ROWS = 50
# How far from the centre, on the unconstrained scale, the partitions' models are compared.
_PROBE_STEP = 0.1
# Relative: bounds that were worked out in the same way differ by rounding at most.
_SAME_BOUND = 1e-12


@dataclass(frozen=True, eq=False)
class DeclaredParameter:
    """One parameter. ``support`` has its bounds, and its value at a point of its coordinates."""

    field: Field
    support: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class PartitionSummary:
    """What the client needs to know of a partition's model."""

    number: int
    # The rows of its frame, and those of its likelihood.
    length: int
    n_rows: int
    nobs: int
    parameters: Mapping[str, DeclaredParameter]
    deterministics: Mapping[str, Vector]
    initial: Vector
    is_mixture: bool
    weight_cautions: tuple[str, ...]


def summarise(partition: Partition) -> PartitionSummary:
    problem = partition.problem
    return PartitionSummary(
        partition.number,
        len(partition.frame),
        problem.n_rows,
        problem.nobs or 0,
        declared_parameters(problem),
        deterministic_fingerprints(problem),
        problem.graph.initial,
        problem.is_mixture,
        weight_cautions(problem.options.weights),
    )


def declared_parameters(problem: Problem) -> dict[str, DeclaredParameter]:
    values = problem.space.named(probe_point(problem.box, _PROBE_STEP))
    return {
        p.field.name: DeclaredParameter(
            p.field, (*p.chart.limits, *p.chart.box, values[p.field.name])
        )
        for p in problem.space.parameters
    }


def deterministic_fingerprints(problem: Problem) -> dict[str, Vector]:
    """A fingerprint of each Deterministic, which differs among partitions if it uses their rows."""
    graph, found = problem.graph, {}
    values = graph.space.values(probe_point(problem.box, _PROBE_STEP))
    for name, variable in graph.deterministics.items():
        if all(rv.name in graph.space.slices for rv in free_variables_in(graph.model, [variable])):
            try:
                with np.errstate(all="ignore"):
                    found[name] = fingerprint(evaluate(graph.express([variable]), values)[0])
            except IMPOSSIBLE:
                continue
    return found


def shared_deterministics(
    first: Mapping[str, Vector], others: Sequence[Mapping[str, Vector]]
) -> list[str]:
    return [
        name
        for name, own in first.items()
        if all(name in other and is_same(own, other[name]) for other in others)
    ]


def require_agreement(summaries: Sequence[PartitionSummary]) -> None:
    first, *others = summaries
    for other in others:
        if found := _difference(first.parameters, other.parameters):
            raise ModelError(
                f"Partitions {first.number} and {other.number} (counting from 0) disagree: "
                f"{found}. Every partition must declare the same parameters, so work out "
                "levels, shapes and bounds from all the data, outside build."
            )


def difference(one: Problem, other: Problem) -> str:
    """How the parameters of two problems differ, if they do."""
    return _difference(declared_parameters(one), declared_parameters(other))


def _difference(
    ours: Mapping[str, DeclaredParameter], theirs: Mapping[str, DeclaredParameter]
) -> str:
    if lone := sorted(ours.keys() ^ theirs.keys()):
        return f"the likelihood of only one has {listing(lone)}"
    if list(ours) != list(theirs):
        return f"one declares {listing(ours)} in that order, and the other {listing(theirs)}"
    for name, one in ours.items():
        other = theirs[name]
        if (a := one.field.dims) != (b := other.field.dims):
            return f"{name} has the dims {a} in one and {b} in the other"
        for dim, a, b in zip(one.field.dims, one.field.coords, other.field.coords, strict=True):
            if not a.equals(b):
                return f"along {dim}, {name} has {listing(a)} in one and {listing(b)} in the other"
        if not all(map(_is_close, one.support, other.support)):
            ranges = [f"{d.support[0].min():g} to {d.support[1].max():g}" for d in (one, other)]
            shown = f" ({ranges[0]} and {ranges[1]})" if ranges[0] != ranges[1] else ""
            return f"{name} has different supports{shown}, which bounds= can replace"
    return ""


def _is_close(a: Array, b: Array) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b, _SAME_BOUND, 0, equal_nan=True)


def _is_same_model(builder: ProblemBuilder, rows: pd.DataFrame, whole: Problem) -> bool:
    """Whether these rows are enough to declare the same parameters."""
    try:
        problem = builder(rows)
    except Exception:  # build is the user's, and may fail in any way on rows it was not meant for.
        return False
    return not difference(whole, problem)


def fewest_rows(partition: Partition) -> pd.DataFrame:
    """The first few rows, or as many more as it takes to declare the same parameters."""
    count = _FEW_ROWS
    while count < len(partition.frame):
        if _is_same_model(partition.builder, partition.frame.iloc[:count], partition.problem):
            break
        count *= 8
    return partition.frame.iloc[:count].copy()
