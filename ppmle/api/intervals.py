"""Public names: the likelihood itself, intervals, restrictions and tests."""

from ppmle.fitting.constraints import AtLeast, AtMost, Equal
from ppmle.inference.derived import Derived, delta_method
from ppmle.inference.intervals import confint
from ppmle.inference.profiling.curves import profile, profile_region
from ppmle.inference.profiling.targets import HigherMaximumError

__all__ = [
    "AtLeast",
    "AtMost",
    "Derived",
    "Equal",
    "HigherMaximumError",
    "confint",
    "delta_method",
    "profile",
    "profile_region",
]
