"""The arguments of ``fit`` that define a problem, as opposed to those that steer its search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.errors import ModelError
from ppmle.text.wording import choices

BACKENDS = ("auto", "numpy", "numba")
_MOST_POINTS = 200  # The largest value that ``quadrature=`` takes.


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """``fit`` documents them. What can be checked without the model is checked here."""

    fixed: Mapping[Any, Any] | None = None
    bounds: Mapping[Any, Any] | None = None
    constraints: Any = None
    likelihood: Sequence[Any] | str | None = None
    latent: Sequence[Any] | str | None = None
    quadrature: int | Literal["legendre"] | None = None
    reml: bool = False
    # In a problem built from data in memory, the checked weight of each observation.
    weights: Any = None
    penalty: str | None = None
    backend: str = "auto"
    # No arguments of ``fit``. A partition has too few rows to judge a vector of known scale by, and
    # an older file holds the fit of a model that was not restated.
    known_scale: bool = True
    restate: bool = True

    def __post_init__(self) -> None:
        points, penalty = self.quadrature, self.penalty
        is_whole = isinstance(points, Integral) and not isinstance(points, bool)
        if points not in (None, "legendre", *(range(1, _MOST_POINTS + 1) if is_whole else ())):
            raise ModelError(
                f"quadrature must be a whole number of points from 1 to {_MOST_POINTS}, "
                f"or 'legendre', not {points!r}."
            )
        if self.reml not in (True, False):
            raise ModelError(f"reml must be True or False, not {self.reml!r}.")
        if penalty is not None and not (isinstance(penalty, str) and penalty.lower() == "firth"):
            raise ModelError(f'There is no penalty {penalty!r}. The only one is "firth".')
        if self.backend not in BACKENDS:
            raise ModelError(f"There is no backend {self.backend!r}. {choices(BACKENDS)}")
        for field in fields(self):
            object.__setattr__(self, field.name, _copied(getattr(self, field.name)))

    @property
    def given(self) -> dict[str, Any]:
        """Those that were not left at their defaults. ``Options(**given)`` is the same again."""
        return {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) is not None
            and (field.default is None or value != field.default)
        }


def _copied(value: Any) -> Any:
    """A copy of containers and arrays, which the caller may go on to change."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray | pd.Series | xr.DataArray) else value
