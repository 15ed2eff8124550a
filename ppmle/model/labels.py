"""Parses the keys by which users name things: a variable, ``beta``, ``beta[age]`` or ``~beta``."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from ppmle.model.label_values import canonical


def name_of(key: object) -> str:
    """A model's variable stands for its name."""
    return str(getattr(key, "name", key))


def keys_of(given: object) -> list[str]:
    """A key, or several, as a list of text."""
    if given is None:
        return []
    is_single = isinstance(given, str) or hasattr(given, "owner")
    items = given if isinstance(given, Iterable) and not is_single else [given]
    return list(map(name_of, items))


def owner_of(key: str, names: Iterable[str]) -> str | None:
    """The variable that a name or a label belongs to. Names may hold brackets themselves."""
    owners = [name for name in names if key == name or key.startswith(f"{name}[")]
    return max(owners, key=len, default=None)


def kept_and_dropped(keys: Sequence[str], names: Collection[str]) -> tuple[list[str], list[str]]:
    """``~`` leaves out what follows it, unless it begins one of the names."""
    negated = [key for key in keys if key.startswith("~") and owner_of(key, names) is None]
    return [key for key in keys if key not in negated], [key[1:] for key in negated]


def names_before_labels[T](values: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    """The values by key, in the order in which a label's own replaces that of its variable."""
    named = {name_of(key): value for key, value in values.items()}
    return dict(sorted(named.items(), key=lambda item: item[0] not in names))


def matching(key: str, labels: Sequence[str]) -> list[int]:
    """The positions of the labels that the key spells exactly, or else loosely."""
    exact, wanted = [k for k, label in enumerate(labels) if label == key], _loosely(key)
    return exact or [k for k, label in enumerate(labels) if _loosely(label) == wanted]


def _loosely(label: str) -> str:
    """By value, and without spaces beside commas and brackets."""
    return re.sub(r"\s*([][,])\s*", r"\1", canonical(label))
