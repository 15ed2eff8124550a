"""Variables with missing values, which PyMC splits into an observed and a free part."""

from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from ppmle.arrays import Array, Mask
from ppmle.model.graph.program import evaluate
from ppmle.model.graph.reading import operands


class Parts(NamedTuple):
    observed: Variable
    missing: Variable


def split_variables(model: pm.Model) -> dict[str, Parts]:
    """The parts of each variable with missing values, by the name that the user gave it.

    They are known by the Deterministic that PyMC joins them in, as any variable may have a name
    like theirs.
    """
    found = {}
    for joined in model.deterministics:
        outer = operands(_bare(joined), AdvancedIncSubtensor)
        inner = operands(_bare(outer[0]), AdvancedIncSubtensor) if outer else []
        if inner and operands(_bare(inner[0]), AllocEmpty):
            parts = Parts(_bare(outer[1]), _bare(inner[1]))
            if parts.observed in model.observed_RVs and parts.missing in model.free_RVs:
                found[joined.name] = parts
    return found


def missing_names(model: pm.Model) -> set[str]:
    """The free variables that stand for missing values."""
    return {parts.missing.name for parts in split_variables(model).values()}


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


def _bare(variable: Variable) -> Variable:
    while inner := operands(variable, (ViewOp, SpecifyShape)):
        variable = inner[0]
    return variable
