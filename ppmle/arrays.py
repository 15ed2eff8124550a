"""Names for the kinds of array that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Vector = NDArray[np.float64]
type Matrix = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]
type Seed = int | np.random.Generator | None

EPSILON = float(np.finfo(float).eps)
