"""Checks that the partitions declare one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.fitting.partitions.part import Part, Recipe, probe
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.model.data.fingerprints import fingerprint, is_same
from ppmle.model.layout import Field
from ppmle.model.outline import TermOutline
from ppmle.model.response.declared import declared_name
from ppmle.model.roles import free_variables_in
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

_FEW_ROWS = 50


@dataclass(frozen=True, eq=False)
class Declared:
    """One parameter. ``support`` has its bounds, and its value at a point of its coordinates."""

    field: Field
    support: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class Description:
    """What the client needs to know of a partition's model."""

    number: int
    n_rows: int
    nobs: int
    parameters: Mapping[str, Declared]
    terms: tuple[TermOutline, ...]
    deterministics: Mapping[str, Vector]
    initial: Vector
    notes: tuple[str, ...]


def describe(part: Part) -> Description:
    problem, graph = part.problem, part.problem.graph
    terms = tuple(
        TermOutline(declared_name(graph, term), term.n_rows, term.nobs, term.is_mixture)
        for term in graph.terms
    )
    return Description(
        part.number,
        len(part.frame),
        problem.nobs or 0,
        declared_parameters(problem),
        terms,
        deterministic_prints(problem),
        graph.initial,
        problem.notes,
    )


def declared_parameters(problem: Problem) -> dict[str, Declared]:
    values = problem.space.named(probe(problem.box, 0.1))
    return {
        p.field.name: Declared(p.field, (*p.chart.limits, *p.chart.box, values[p.field.name]))
        for p in problem.space.parameters
    }


def deterministic_prints(problem: Problem) -> dict[str, Vector]:
    """A fingerprint of each Deterministic, which differs among partitions if it uses their rows."""
    graph, found = problem.graph, {}
    values = graph.space.values(probe(problem.box, 0.1))
    for name, variable in graph.deterministics.items():
        if all(rv.name in graph.space.slices for rv in free_variables_in(graph.model, [variable])):
            try:
                with np.errstate(all="ignore"):
                    found[name] = fingerprint(evaluate(graph.express([variable]), values)[0])
            except IMPOSSIBLE:
                continue
    return found


def shared_deterministics(prints: Sequence[Mapping[str, Vector]]) -> list[str]:
    first, *others = prints
    return [
        name
        for name, own in first.items()
        if all(name in other and is_same(own, other[name]) for other in others)
    ]


def require_agreement(descriptions: Sequence[Description]) -> None:
    first, *others = descriptions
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


def _difference(ours: Mapping[str, Declared], theirs: Mapping[str, Declared]) -> str:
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
    return np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-12, 0, equal_nan=True)


def _is_same_model(recipe: Recipe, rows: pd.DataFrame, whole: Problem) -> bool:
    """Whether these rows are enough to declare the same parameters."""
    try:
        problem = recipe(rows)
    except Exception:  # build is the user's, and may fail in any way on rows it was not meant for.
        return False
    return not difference(whole, problem)


def fewest_rows(part: Part) -> pd.DataFrame:
    """The first few rows, or as many more as it takes to declare the same parameters."""
    count = _FEW_ROWS
    while count < len(part.frame):
        if _is_same_model(part.recipe, part.frame.iloc[:count], part.problem):
            break
        count *= 8
    return part.frame.iloc[:count].copy()
