"""Lines up what users give for each observation with the rows of a likelihood."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmle.arrays import Array, Indices, Mask
from ppmle.errors import ModelError
from ppmle.model.data.indexes import in_data_order
from ppmle.model.labels import name_of
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms, declared_name, observed_rows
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
    shared = [part for part in map(_aligned, arrays, masks.values()) if part is not None]
    if len(shared) == len(masks):
        return np.concatenate(shared)
    everything = np.concatenate([mask.ravel() for mask in masks.values()])
    if (joined := _aligned(arrays[0], everything)) is None:
        raise _mismatch(argument, arrays[0], masks)
    return joined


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
