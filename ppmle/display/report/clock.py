"""Keeps the optional work of a report within its time."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from ppmle.errors import PpmleError
from ppmle.fitting.result import Fit
from ppmle.progress import Advance


class OutOfTime(PpmleError):
    """Not a ``ModelError``, which a search would take for an impossible point and go on."""


@dataclass(frozen=True)
class Clock:
    """``share`` is how much of the whole time may have gone when this work ends."""

    max_seconds: float
    advance: Advance
    share: float = 1.0
    started: float = field(default_factory=time.monotonic)
    # The seconds of one evaluation of the information, once they have been measured.
    unit: list[float] = field(default_factory=list)

    def require(self, seconds: float = 0.0) -> None:
        if time.monotonic() - self.started + seconds >= self.share * self.max_seconds:
            raise OutOfTime(f"There was not time within max_seconds={self.max_seconds:g}.")

    def timed(self, fit: Fit, cost: int, work: str) -> Fit:
        """The fit with a likelihood that stops when time is up; if ``cost`` evaluations fit in."""
        problem, solution = fit.engine("A profile likelihood")
        self.require()
        self.advance(work)
        # The first evaluation may include work that is done only once.
        while len(self.unit) < 2 and sum(self.unit) < self.max_seconds / 10:
            before = time.monotonic()
            problem.likelihood.expand(solution.point)
            self.unit.append(time.monotonic() - before)
        self.require(cost * min(self.unit))
        likelihood: Any = _Timed(problem.likelihood, self)
        return replace(fit, problem=replace(problem, likelihood=likelihood))


class _Timed:
    """Stands in for a likelihood, of whatever class, and looks at the clock when it is used."""

    def __init__(self, likelihood: Any, clock: Clock) -> None:
        self.__likelihood, self.__clock = likelihood, clock

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_Timed__"):
            return super().__getattribute__(name)
        self.__clock.require()
        return getattr(self.__likelihood, name)
