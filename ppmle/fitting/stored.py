"""What a saved fit holds in place of its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ppmle.arrays import Matrix, Vector
from ppmle.model.layout import Field
from ppmle.optimize.objective import Settings
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Estimates


@dataclass(frozen=True, eq=False)
class Derived:
    """A Deterministic's estimates, with each element's range and the value that it is tested at."""

    field: Field
    estimates: Estimates
    lower: Vector
    upper: Vector
    null: Vector | None = None


@dataclass(frozen=True, eq=False)
class Stored:
    """Enough to tabulate Deterministics, to recognise the model, and to take up where it was."""

    deterministics: Mapping[str, Derived]
    # The options of the fit, and the names of those that are functions and so were left out.
    options: Mapping[str, Any]
    omitted: tuple[str, ...]
    settings: Settings
    solution: Solution
    box: tuple[Vector, Vector]
    # Summaries of each named array of data, and the log-likelihood at some points.
    observed: Mapping[str, Vector]
    constant: Mapping[str, Vector]
    probes: tuple[tuple[Vector, float], ...]
    # The constraints' bounds, and their values at the same points.
    conditions: Matrix
    angles: tuple[str, ...] = ()
    # False in early files, whose ranges can be too wide where a prior is truncated or composed.
    has_exact_ranges: bool = False
