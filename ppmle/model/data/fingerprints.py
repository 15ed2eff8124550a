"""A few sums that tell one array of data from another, without holding the data."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Array, Vector, irregular
from ppmle.model.data.original import likelihood_data
from ppmle.model.reader import ModelGraph

# Loose enough for data that were standardised on another machine.
_TOLERANCE = 1e-10


class Fingerprints(NamedTuple):
    """Those of the observed variables, and of the ``pm.Data`` that the likelihood reads."""

    observed: Mapping[str, Vector]
    constant: Mapping[str, Vector]

    @classmethod
    def of(cls, graph: ModelGraph) -> "Fingerprints":
        both = likelihood_data(graph)
        return cls(*({name: fingerprint(x) for name, x in data.items()} for data in both))


def fingerprint(values: Array) -> Vector:
    """The size, three sums that ignore the order, and one that does not."""
    flat = np.asarray(values, dtype=float).ravel()
    finite = np.where(np.isfinite(flat), flat, 0.0)
    waves = irregular(flat.size)
    spread = np.abs(finite - finite.mean()).sum() if flat.size else 0.0
    return np.array([flat.size, np.abs(finite).sum(), finite.sum(), spread, finite @ waves])


def is_same(first: Vector, second: Vector, *, in_order: bool = True) -> bool:
    gaps = np.abs(first - second)[1 : None if in_order else -1]
    return bool(first[0] == second[0] and (gaps <= _TOLERANCE * first[1]).all())
