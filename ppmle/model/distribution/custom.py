"""Distributions whose log density is the user's own code, and so can be anything."""

import sys
from contextlib import suppress

import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile import FromFunctionOp
from pytensor.graph import Op, Variable, ancestors
from pytensor.tensor.random.op import RandomVariable

from ppmle.graph.rebuilding import with_inputs_replaced
from ppmle.graph.special import BlackBox


def is_user_defined(op: Op) -> bool:
    """Whether the density of this distribution is not PyMC's own work."""
    op = op.base_rv_op if isinstance(op, TruncatedRV) else op
    is_library = type(op).__module__.partition(".")[0] in ("pymc", "pytensor")
    is_random = isinstance(op, RandomVariable | SymbolicRandomVariable)
    # Importing pymc.dims changes PyMC's rewrites, and a model that uses it has already done so.
    if dims := sys.modules.get("pymc.dims.distributions.core"):
        is_random |= isinstance(op, dims.DimSymbolicRandomVariable)
    return isinstance(op, CustomDistRV | CustomSymbolicDistRV) or (is_random and not is_library)


def has_user_defined_part(distribution: Variable) -> bool:
    return any(v.owner and is_user_defined(v.owner.op) for v in ancestors([distribution]))


def is_black_box(op: Op) -> bool:
    """Whether it runs the user's own Python, which can read arrays that no graph shows."""
    package = type(op).__module__.partition(".")[0]
    return isinstance(op, FromFunctionOp | BlackBox) or package not in ("pymc", "pytensor", "ppmle")


def user_densities(model: pm.Model) -> list[Variable]:
    """The log densities that run the user's own code, as graphs.

    Only these show which data that code reads. They are derived again for each fit, because
    what a function closes over can change in between.
    """
    # PyMC would rewrite the parents as well, and logs the rewrites that fail on some of them.
    found, parents = [], {rv: rv.type() for rv in model.basic_RVs}
    for rv in model.basic_RVs:
        rv = rv.owner.inputs[0] if isinstance(rv.owner.op, PartialObservedRV) else rv
        if has_user_defined_part(rv):
            # A variable with no density is refused later, if the fit turns out to need one.
            with suppress(NotImplementedError, RuntimeError):
                found.append(pm.logp(with_inputs_replaced(rv, parents), rv.type(), warn_rvs=False))
    return found
