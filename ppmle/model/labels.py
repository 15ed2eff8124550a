"""The one reading of ``var_names`` and ``coords``: names, labels, patterns and ``~``."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from ppmle.arrays import Indices
from ppmle.errors import ModelError
from ppmle.model.layout import Field, Layout, owner_of
from ppmle.text.wording import listing, suggestion

type Filter = Literal["like", "regex"] | None


class UnknownName(ModelError):
    """A key of ``var_names`` belongs to no variable."""


def keys_of(var_names: Any) -> list[str]:
    """A name, a model's variable, or several of these, as a list of text."""
    if var_names is None:
        return []
    is_single = isinstance(var_names, str) or hasattr(var_names, "owner")
    items = var_names if isinstance(var_names, Iterable) and not is_single else [var_names]
    return [str(getattr(item, "name", item)) for item in items]


def chosen_elements(
    keys: Sequence[str],
    known: Sequence[str],
    field_of: Callable[[str], Field],
    *,
    default: Sequence[str] | None = None,
    filter_vars: Filter = None,
) -> dict[str, Indices]:
    """The flat positions that the keys pick in each variable, in the order asked for.

    A key is a name or a label, with ``~`` before it to leave it out. If none names anything to
    keep, the variables are ``default``, or else all that are known.
    """
    if filter_vars not in (None, "like", "regex"):
        raise ModelError(f"filter_vars must be None, 'like' or 'regex', not {filter_vars!r}.")

    def picked(some: Iterable[str], how: Filter) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for key in some:
            for name in _owners(key, known, how):
                layout = Layout((field_of(name),))
                found.setdefault(name, []).extend(layout.locate(name if how else key).tolist())
        return found

    negated = [key for key in keys if key.startswith("~") and owner_of(key, known) is None]
    dropped = picked((key[1:] for key in negated), filter_vars)
    if wanted := [key for key in keys if key not in negated]:
        kept = picked(wanted, filter_vars)
    else:
        kept = picked(known if default is None else default, None)
    left = {name: pd.unique(np.array(found, dtype=np.intp)) for name, found in kept.items()}
    left = {name: found[~np.isin(found, dropped.get(name, []))] for name, found in left.items()}
    return {name: found for name, found in left.items() if found.size or name not in dropped}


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
        found = [] if (owner := owner_of(key, known)) is None else [owner]
    else:
        pattern = re.escape(key) if filter_vars == "like" else key
        try:
            found = [name for name in known if re.search(pattern, name)]
        except re.error as error:
            raise ModelError(f"var_names: {key!r} is no regular expression: {error}.") from None
    if not found:
        raise UnknownName(f"var_names: the fit has no {key!r}. {suggestion(key, known)}")
    return found


def _along(name: str, dim: str, index: pd.Index, wanted: Any) -> Indices:
    if isinstance(wanted, slice):
        try:
            return np.arange(len(index))[
                index.slice_indexer(wanted.start, wanted.stop, wanted.step)
            ]
        except (KeyError, TypeError):
            raise ModelError(f"coords: {name} has no {wanted} along {dim}.") from None
    is_single = not pd.api.types.is_list_like(wanted) or (
        isinstance(wanted, tuple) and wanted in index
    )
    values = [wanted] if is_single else list(getattr(wanted, "values", wanted))
    if missing := [value for value in values if value not in index]:
        raise ModelError(f"coords: {name} has no {listing(missing)} along {dim}.")
    places = [np.atleast_1d(np.arange(len(index))[index.get_loc(value)]) for value in values]
    return pd.unique(np.concatenate([np.empty(0, np.intp), *places]))
