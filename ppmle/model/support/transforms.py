"""What PyMC's transforms say of a variable's support. A chain of them is a list of steps."""

import sys

import numpy as np
from pymc.distributions import transforms
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.logprob.transforms import (
    ChainedTransform,
    CircularTransform,
    IntervalTransform,
    LogOddsTransform,
    LogTransform,
    SimplexTransform,
    Transform,
)
from pytensor.graph import Variable

from ppmle.model.families import components

FIXED_BOUNDS: dict[type, tuple[float, float]] = {
    LogTransform: (0, np.inf),
    transforms.LogExpM1: (0, np.inf),
    LogOddsTransform: (0, 1),
    CircularTransform: (-np.pi, np.pi),
}


def kind(step: Transform) -> type:
    """PyMC's class that it belongs to, or for one of ``pymc.dims``, the class that it mirrors."""
    # Importing pymc.dims changes PyMC's rewrites, and a model that uses it has already done so.
    dims = sys.modules.get("pymc.dims.distributions.transforms")
    if dims and isinstance(step, dims.DimTransform):
        mirrored = {
            dims.LogTransform: LogTransform,
            dims.LogOddsTransform: LogOddsTransform,
            dims.CircularTransform: CircularTransform,
            dims.IntervalTransform: IntervalTransform,
            dims.SimplexTransform: SimplexTransform,
            dims.ZeroSumTransform: transforms.ZeroSumTransform,
        }
        return mirrored.get(type(step), type(step))
    # The others all derive directly from Transform, so a subclass counts as its parent.
    return next((base for base in type(step).__mro__ if Transform in base.__bases__), type(step))


def kinds(steps: list[Transform]) -> list[type]:
    return [kind(step) for step in steps]


def is_elementwise(step: Transform) -> bool:
    return kind(step) in (*FIXED_BOUNDS, IntervalTransform) or step.ndim_supp == 0


def steps_of(transform: Transform | None) -> list[Transform]:
    if isinstance(transform, ChainedTransform):
        return [step for part in transform.transform_list for step in steps_of(part)]
    return [] if transform is None else [transform]


def default_steps(rv: Variable) -> list[Transform]:
    """The transforms that PyMC would sample it under."""
    if not isinstance(rv.owner.op, _BaseMixtureRV):
        return steps_of(transforms._default_transform(rv.owner.op, rv))
    # PyMC warns if the components disagree. Their bounds are read one by one anyway.
    first, *rest = ([s for s in default_steps(part) if _is_shared(s)] for part in components(rv))
    return first if all(kinds(steps) == kinds(first) for steps in rest) else []


def _is_shared(step: Transform) -> bool:
    return kind(step) is CircularTransform or not is_elementwise(step)
