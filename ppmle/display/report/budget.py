"""Keeps the optional work of a report within its time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ppmle.deadline import Deadline
from ppmle.fitting.result import Fit
from ppmle.progress import Advance


class TimeBudget:
    """The seconds that a report may take, counted from now."""

    def __init__(self, max_seconds: float, advance: Advance) -> None:
        self.advance = advance
        self._max_seconds, self._started = max_seconds, time.monotonic()
        # The seconds that evaluations of the information took.
        self._timings: list[float] = []

    def deadline(self, share: float = 1.0) -> Deadline:
        """The moment at which this share of the time has gone."""
        message = f"There was not time within max_seconds={self._max_seconds:g}."
        return Deadline(self._started + share * self._max_seconds, message)

    @contextmanager
    def profiling(
        self, fit: Fit, evaluations: int, work: str, share: float = 1.0
    ) -> Iterator[None]:
        """Begin only if so many evaluations of the information fit in, and stop when time is up."""
        problem, solution = fit.engine("A profile likelihood")
        deadline = self.deadline(share)
        deadline.check()
        self.advance(work)
        # The first evaluation may include work that is done only once.
        while len(self._timings) < 2 and sum(self._timings) < self._max_seconds / 10:
            before = time.monotonic()
            problem.likelihood.expand(solution.point)
            self._timings.append(time.monotonic() - before)
        deadline.check(evaluations * min(self._timings))
        with deadline.enforced():
            yield
