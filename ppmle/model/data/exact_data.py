"""Keeps PyMC from changing the data of a model that is built on the user's behalf.

As a model is declared, PyMC casts integers to 32 bits and cuts the fractions off counts. The
model keeps no trace of either and there is no setting for them, so the functions that do it are
wrapped while such a model is built. Other threads see no difference.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc import pytensorf
from pytensor.graph import Variable

from ppmle.errors import ModelError
from ppmle.text.wording import listing, row_numbers

# Relative. Counts that were worked out, as a rate times an exposure, miss by rounding errors.
_ROUNDING = 1e-12
_INT_X, _MAKE_OBS_VAR, _AS_TENSOR = pytensorf.intX, pm.Model.make_obs_var, pt.as_tensor_variable
_IS_EXACT = ContextVar("is_exact", default=False)
_LOCK = threading.Lock()
_open_blocks = 0


@contextmanager
def exact_data() -> Iterator[None]:
    """Inside the block, integers keep 64 bits, and fractions in counts are refused."""
    token = _IS_EXACT.set(True)
    _count_blocks(+1)
    try:
        yield
    finally:
        _count_blocks(-1)
        _IS_EXACT.reset(token)


def _count_blocks(change: int) -> None:
    global _open_blocks
    with _LOCK:
        _open_blocks += change
        pytensorf.intX = _int_x if _open_blocks else _INT_X
        pm.Model.make_obs_var = _make_obs_var if _open_blocks else _MAKE_OBS_VAR
        pt.as_tensor_variable = _as_tensor if _open_blocks else _AS_TENSOR


def _int_x(integers: Any) -> Any:
    return integers.astype("int64") if _IS_EXACT.get() else _INT_X(integers)


def _make_obs_var(model: pm.Model, rv: Variable, data: Any, *rest: Any, **named: Any) -> Variable:
    if _IS_EXACT.get() and "int" in rv.dtype:
        data = pytensorf.convert_observed_data(data)
        if isinstance(data, np.ndarray) and data.dtype.kind in "fO":
            data = _whole_numbers(rv.name, data.astype(float))
    return _MAKE_OBS_VAR(model, rv, data, *rest, **named)


def _as_tensor(value: Any, *rest: Any, **named: Any) -> Variable:
    """PyMC passes ``dtype=int`` for a number of trials."""
    if _IS_EXACT.get() and named.get("dtype") is int:
        parts = value if isinstance(value, list | tuple) else [value]
        is_data = not any(isinstance(part, Variable) for part in parts)
        if is_data and (numbers := np.asarray(value)).dtype.kind == "f":
            value = _whole_numbers("The number of trials", numbers)
    return _AS_TENSOR(value, *rest, **named)


def _whole_numbers(name: str, data: Any) -> Any:
    values = np.ma.filled(data, 0.0)
    rounded = np.round(values)
    is_whole = np.isclose(values, rounded, _ROUNDING, _ROUNDING) & (np.abs(values) < 2.0**63)
    if not is_whole.all():
        raise ModelError(
            f"{name} takes whole numbers, but its data are {listing(values[~is_whole][:3])} in "
            f"{row_numbers(~is_whole)}. PyMC would drop the fractions; round first if that is "
            "meant."
        )
    return np.ma.array(rounded, mask=data.mask) if np.ma.is_masked(data) else rounded
