"""Lines up what users give for each observation with the rows of a likelihood."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arrays import Array, Indices, Mask, Vector
from ppmle.errors import ModelError
from ppmle.model.data.indexes import in_data_order
from ppmle.model.labels import name_of
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms, declared_name, observed_rows
from ppmle.problem.problem import Problem
from ppmle.text.wording import counted, listing, suggestion


def per_observation(graph: ModelGraph, given: Any, argument: str, default: Any = None) -> Array:
    """One value for each row of each observed variable, one variable after another.

    ``given`` is an array that all variables share, their arrays end to end, or a dict by name.
    What has a pandas index is aligned with the data, or refused.
    """
    masks = _masks(graph)
    if isinstance(given, Mapping):
        return _by_variable(graph, masks, given, argument, default)
    arrays = [_as_array(in_data_order(graph, *pair, given, argument)) for pair in masks.items()]
    shared = list(map(_aligned, arrays, masks.values()))
    if all(part is not None for part in shared):
        return np.concatenate(shared)  # type: ignore[arg-type]
    everything = np.concatenate([mask.ravel() for mask in masks.values()])
    if (joined := _aligned(arrays[0], everything)) is None:
        raise _mismatch(argument, arrays[0], masks)
    return joined


def group_codes(problem: Problem, groups: Any, argument: str = "groups") -> Indices:
    """The rank of each row's label among the distinct labels."""
    labels = per_observation(problem.graph, groups, argument)
    if (missing := pd.isna(labels)).any():
        raise ModelError(
            f"{argument} has {counted(missing.sum(), 'missing value')}, the first at observation "
            f"{missing.argmax()} (counting from 0). Give every observation a label."
        )
    codes = pd.factorize(labels, sort=True)[0]
    if (rows := problem.likelihood.row_of_observation) is None:
        return codes
    by_row = np.zeros(rows.max() + 1, dtype=np.intp)
    by_row[rows] = codes
    if (by_row[rows] != codes).any():
        raise ModelError(
            f"{argument} separates observations that share a random effect. Each of its labels "
            "must cover whole groups of the model."
        )
    return by_row


def row_counts(problem: Problem, n_rows: int) -> Vector:
    """How many times each row of the likelihood counts."""
    weights = problem.likelihood.weights
    return np.ones(n_rows) if weights is None else weights


def first_axis_positions(graph: ModelGraph) -> Indices:
    """Where each observation lies along the first axis of its variable, missing ones counted."""
    return np.concatenate([np.nonzero(np.atleast_1d(mask))[0] for mask in _masks(graph).values()])


def _masks(graph: ModelGraph) -> dict[str, Mask]:
    return {declared_name(graph, term): observed_rows(graph, term) for term in data_terms(graph)}


def _by_variable(
    graph: ModelGraph, masks: dict[str, Mask], given: Mapping, argument: str, default: Any
) -> Array:
    aliases = {term.name: declared_name(graph, term) for term in data_terms(graph)}
    named = {name_of(key): value for key, value in given.items()}
    named = {aliases.get(name, name): value for name, value in named.items()}
    for name in named.keys() - masks.keys():
        raise ModelError(f"{argument}: {name!r} is no observed variable. {suggestion(name, masks)}")
    parts = []
    for name, mask in masks.items():
        if name not in named and default is None:
            raise ModelError(f"{argument} has no entry for {name}.")
        values = named[name] if name in named else np.full(mask.shape, default)
        values = _as_array(in_data_order(graph, name, mask, values, argument))
        if (part := _aligned(values, mask)) is None:
            raise _mismatch(argument, values, {name: mask})
        parts.append(part)
    return np.concatenate(parts)


def _as_array(given: Any) -> Array:
    values = np.ma.filled(given.astype(object), None) if np.ma.is_masked(given) else given
    # NumPy would turn a NaN among strings into the label "nan".
    return np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)


def _aligned(values: Array, mask: Mask) -> Array | None:
    """The values of the observed rows. Leading axes are enough, and so is a flat array."""
    if values.shape == mask.shape[: values.ndim] and (values.ndim or not mask.ndim):
        padded = values.reshape(values.shape + (1,) * (mask.ndim - values.ndim))
        return np.broadcast_to(padded, mask.shape)[mask]
    if values.shape == (mask.size,):
        return values[mask.ravel()]
    return values if values.shape == (mask.sum(),) else None


def _mismatch(argument: str, values: Array, masks: dict[str, Mask]) -> ModelError:
    has = counted(values.size, "value") if values.ndim < 2 else f"shape {values.shape}"
    sizes = listing(f"{name} has {counted(mask.size, 'row')}" for name, mask in masks.items())
    advice = " Give a dict with an array for each observed variable." if len(masks) > 1 else ""
    return ModelError(f"{argument} has {has}, but {sizes}.{advice}")
