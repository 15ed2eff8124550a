"""A limit on the work of finding out what an end point is.

It is counted in evaluations and not in seconds, so that a fit repeats exactly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.objective import Settings

# Evaluations of an exact information, for each step that ``max_iterations`` allows one search.
_PER_ITERATION = 4
# A differenced information counts once for each coordinate, but a large model needs steps too.
_MOST_CHARGED = 8


class OutOfBudget(Exception):
    """Ends a diagnosis at once. Only ``examine`` catches it, so no half-done check is believed."""


class Budget:
    """What all the diagnoses of one fit may spend together."""

    def __init__(self, settings: Settings) -> None:
        self.total = _PER_ITERATION * max(settings.max_iterations, Settings.max_iterations)
        self.spent = 0

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Within this block, every search is charged to it."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)


def charge(likelihood: Likelihood, *, is_expansion: bool) -> None:
    """Raises ``OutOfBudget`` if a budget is in force, and has run out."""
    if budget := _current.get():
        is_differenced = is_expansion and not likelihood.has_exact_information
        budget.spent += min(likelihood.size, _MOST_CHARGED) if is_differenced else 1
        if budget.spent > budget.total:
            raise OutOfBudget
