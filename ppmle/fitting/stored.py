"""What a fit that was loaded without its model has in place of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import xarray as xr

from ppmle.model.data.fingerprints import Fingerprints
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.options import Options


@dataclass(frozen=True, eq=False)
class Stored:
    """``Fit`` answers from this what it would otherwise ask its problem."""

    # An argument that held a function is an ellipsis here.
    options: Options
    angles: tuple[str, ...]
    fingerprints: Fingerprints
    deterministics: Mapping[str, Quantity]
    # Whether anything but its own range restricts a parameter, as a simplex or a constraint does.
    is_tied: bool
    # All that the file holds, so that the fit can be saved again.
    contents: xr.DataTree
