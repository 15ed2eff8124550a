"""Responses with missing values that PyMC could not simply split in two."""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from ppmle.arrays import Array, Mask
from ppmle.model.graph.program import evaluate


def complete_rows(partial: Variable) -> Mask | None:
    """Which independent rows were observed, or None if some row was seen only in part."""
    missing = _mask(partial)
    within_row = tuple(range(missing.ndim - partial.owner.op.ndim_supp, missing.ndim))
    whole = missing.all(axis=within_row)
    return ~whole if np.array_equal(whole, missing.any(axis=within_row)) else None


def complete_case_logp(partial: Variable, observed: Variable, rows: Mask) -> Variable:
    """The log density of the observed rows. A copy of the first stands in for the others."""
    distribution = partial.owner.inputs[0]
    row_shape = _mask(partial).shape[rows.ndim :]
    source = np.where(rows, np.cumsum(rows).reshape(rows.shape) - 1, 0)
    filled = observed.reshape((int(rows.sum()), *row_shape))[source]
    return pm.logp(distribution, filled, warn_rvs=False)[np.nonzero(rows)]


def _mask(partial: Variable) -> Array:
    return np.asarray(evaluate([partial.owner.inputs[1]], {})[0])
