"""The ``weights=`` argument."""

from typing import Any

from ppmle.errors import ModelError
from ppmle.fitting.problem import Problem


def with_weights(problem: Problem, weights: Any) -> Problem:
    if weights is not None:
        raise ModelError("weights= is not available yet.")
    return problem
