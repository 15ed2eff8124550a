"""Variables with missing values, which PyMC splits into an observed and a free part."""

from typing import NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomSymbolicDistRV
from pytensor.compile import ViewOp
from pytensor.graph import Variable, ancestors
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from ppmle.arrays import Mask
from ppmle.graph.analysis.dependence import mixes_elements
from ppmle.graph.analysis.nodes import operands, stripped
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.rebuilding import with_inputs_replaced
from ppmle.model.families import is_random


class SplitVariable(NamedTuple):
    observed: Variable
    missing: Variable


def split_variables(model: pm.Model) -> dict[str, SplitVariable]:
    """The parts of each variable with missing values, by the name that the user gave it.

    They are known by the Deterministic that PyMC joins them in, as any variable may have a name
    like theirs.
    """
    found = {}
    for joined in model.deterministics:
        outer = operands(_bare(joined), AdvancedIncSubtensor)
        inner = operands(_bare(outer[0]), AdvancedIncSubtensor) if outer else []
        if inner and operands(_bare(inner[0]), AllocEmpty):
            parts = SplitVariable(_bare(outer[1]), _bare(inner[1]))
            if parts.observed in model.observed_RVs and parts.missing in model.free_RVs:
                found[joined.name] = parts
    return found


def missing_names(model: pm.Model) -> set[str]:
    """The free variables that stand for missing values."""
    return {parts.missing.name for parts in split_variables(model).values()}


def complete_rows(partial: Variable) -> Mask | None:
    """Which independent rows were observed, or None if the missing values enter their density."""
    missing = missing_cells(partial)
    within_row = tuple(range(missing.ndim - partial.owner.op.ndim_supp, missing.ndim))
    whole = missing.all(axis=within_row)
    is_whole = np.array_equal(whole, missing.any(axis=within_row))
    return ~whole if is_whole and not _ties_rows(partial.owner.inputs[0]) else None


def rows_logp(partial: Variable, values: Variable, rows: Mask) -> Variable:
    """The log density of these rows, which hold these values. The first stands in for the rest."""
    distribution = partial.owner.inputs[0]
    row_shape = missing_cells(partial).shape[rows.ndim :]
    source = np.where(rows, np.cumsum(rows).reshape(rows.shape) - 1, 0)
    filled = values.reshape((int(rows.sum()), *row_shape))[source]
    return pm.logp(distribution, filled, warn_rvs=False)[np.nonzero(rows)]


def missing_cells(partial: Variable) -> Mask:
    return np.asarray(evaluate([partial.owner.inputs[1]], {})[0])


def _ties_rows(distribution: Variable) -> bool:
    """A ``CustomDist`` passes for univariate even when it is a series."""
    op = distribution.owner.op
    if not isinstance(op, CustomSymbolicDistRV) or op.ndim_supp:
        return False
    # The model's variables are the named ones. See ``user_densities`` for why they are cut off.
    parents = {v: v.type() for v in ancestors(distribution.owner.inputs) if v.name and is_random(v)}
    alone, value = with_inputs_replaced(distribution, parents), distribution.type()
    try:
        return mixes_elements(pm.logp(alone, value, warn_rvs=False), value)
    except (NotImplementedError, RuntimeError):
        return False


def _bare(variable: Variable) -> Variable:
    return stripped(variable, (ViewOp, SpecifyShape))
