"""A fit as an ArviZ DataTree."""

from typing import TYPE_CHECKING

import xarray as xr

from ppmle.arrays import Seed
from ppmle.errors import ModelError

if TYPE_CHECKING:
    from ppmle.fitting.result import Fit


# The attribute that marks draws as coming from a fit.
APPROXIMATION = "ppmle_approximation"


def to_datatree(fit: "Fit", draws: int, *, chains: int, random_seed: Seed) -> xr.DataTree:
    raise ModelError("to_datatree is not available yet.")
