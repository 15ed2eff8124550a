"""Public names: the likelihood itself, intervals, restrictions and tests."""

from ppmle.fitting.constraints import AtLeast, AtMost, Equal
from ppmle.inference.derived import Derived, delta_method
from ppmle.inference.evaluation import (
    LikelihoodAt,
    information,
    likelihood_at,
    loglik,
    score,
    scores,
)
from ppmle.inference.hypotheses.quadratic import score_test, wald_test
from ppmle.inference.hypotheses.ratio import lr_test
from ppmle.inference.hypotheses.result import HypothesisTest
from ppmle.inference.intervals import confint
from ppmle.inference.profiling.curves import profile, profile_region
from ppmle.inference.profiling.targets import HigherMaximumError

__all__ = [
    "AtLeast",
    "AtMost",
    "Derived",
    "Equal",
    "HigherMaximumError",
    "HypothesisTest",
    "LikelihoodAt",
    "confint",
    "delta_method",
    "information",
    "likelihood_at",
    "loglik",
    "lr_test",
    "profile",
    "profile_region",
    "score",
    "score_test",
    "scores",
    "wald_test",
]
