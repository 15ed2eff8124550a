"""What ``var_names``, ``filter_vars`` and ``coords`` select, as in ArviZ."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from ppmle.arrays import Indices
from ppmle.errors import ModelError
from ppmle.model.labels import kept_and_dropped, owner_of
from ppmle.model.layout import Field, Layout
from ppmle.text.wording import listing, suggestion

type Filter = Literal["like", "regex"] | None


def chosen_elements(
    keys: Sequence[str],
    known: Sequence[str],
    field_of: Callable[[str], Field],
    unknown: str,
    *,
    default: Sequence[str] | None = None,
    filter_vars: Filter = None,
) -> dict[str, Indices]:
    """The flat positions that the keys pick in each variable, in the order asked for.

    If no key names anything to keep, the variables are ``default``, or else all that are known.
    ``unknown`` is the message for a key of no variable, with a place for ``{key}`` and ``{hint}``.
    """
    if filter_vars not in (None, "like", "regex"):
        raise ModelError(f"filter_vars must be None, 'like' or 'regex', not {filter_vars!r}.")

    def picked(some: Iterable[str], how: Filter) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for key in some:
            if not (owners := _owners(key, known, how)):
                raise _unknown(unknown, key, known)
            for name in owners:
                layout = Layout((field_of(name),))
                found.setdefault(name, []).extend(layout.locate(name if how else key).tolist())
        return found

    wanted, unwanted = kept_and_dropped(keys, known)
    dropped = picked(unwanted, filter_vars)
    everything = known if default is None else default
    kept = picked(wanted, filter_vars) if wanted else picked(everything, None)
    left = {name: pd.unique(np.array(found, dtype=np.intp)) for name, found in kept.items()}
    left = {name: found[~np.isin(found, dropped.get(name, []))] for name, found in left.items()}
    return {name: found for name, found in left.items() if found.size or name not in dropped}


def chosen_names(
    keys: Sequence[str], known: Sequence[str], unknown: str, *, default: Sequence[str] | None = None
) -> list[str]:
    """As ``chosen_elements``, where only whole variables can be chosen."""
    wanted, dropped = known_keys(keys, known, unknown)
    names = wanted or (known if default is None else default)
    return [name for name in dict.fromkeys(names) if name not in dropped]


def known_keys(
    keys: Sequence[str], known: Sequence[str], unknown: str
) -> tuple[list[str], list[str]]:
    """The names to keep and those to leave out, all of which must be known."""
    wanted, dropped = kept_and_dropped(keys, known)
    for key in wanted + dropped:
        if key not in known:
            raise _unknown(unknown, key, known)
    return wanted, dropped


def within_coords(field: Field, positions: Indices, coords: Mapping[str, Any]) -> Indices:
    """Those of the positions that have these coordinates, in the order of the coordinates."""
    if not set(coords) & set(field.dims):
        return positions
    picks = [
        _along(field.name, dim, index, coords[dim]) if dim in coords else np.arange(len(index))
        for dim, index in zip(field.dims, field.coords, strict=True)
    ]
    block = np.arange(field.size).reshape(field.shape)[np.ix_(*picks)].ravel()
    return block[np.isin(block, positions)]


def _owners(key: str, known: Sequence[str], filter_vars: Filter) -> list[str]:
    if not filter_vars:
        return [] if (owner := owner_of(key, known)) is None else [owner]
    pattern = re.escape(key) if filter_vars == "like" else key
    try:
        return [name for name in known if re.search(pattern, name)]
    except re.error as error:
        raise ModelError(f"var_names: {key!r} is no regular expression: {error}.") from None


def _unknown(message: str, key: str, known: Sequence[str]) -> ModelError:
    return ModelError(message.format(key=repr(key), hint=suggestion(key, known)))


def _along(name: str, dim: str, index: pd.Index, wanted: Any) -> Indices:
    positions = np.arange(len(index))
    if isinstance(wanted, slice):
        try:
            return positions[index.slice_indexer(wanted.start, wanted.stop, wanted.step)]
        except (KeyError, TypeError):
            raise ModelError(f"coords: {name} has no {wanted} along {dim}.") from None
    is_single = not pd.api.types.is_list_like(wanted) or (
        isinstance(wanted, tuple) and wanted in index
    )
    values = [wanted] if is_single else list(getattr(wanted, "values", wanted))
    if missing := [value for value in values if value not in index]:
        raise ModelError(f"coords: {name} has no {listing(missing)} along {dim}.")
    places = [np.atleast_1d(positions[index.get_loc(value)]) for value in values]
    return pd.unique(np.concatenate([np.empty(0, np.intp), *places]))
