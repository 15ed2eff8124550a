"""The ``penalty=`` argument."""

from typing import Any

from ppmle.errors import ModelError
from ppmle.fitting.problem import Problem


def with_penalty(problem: Problem, penalty: Any) -> Problem:
    if penalty is not None:
        raise ModelError("penalty= is not available yet.")
    return problem
