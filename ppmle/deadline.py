"""A time limit on this thread's work. Searches look at it at each of their steps."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ppmle.errors import PpmleError


class OutOfTime(PpmleError):
    """Not a ``ModelError``, which a search would take for an impossible point and go on."""


@dataclass(frozen=True)
class Deadline:
    """``end`` is a reading of ``time.monotonic``, and ``message`` is that of the error."""

    end: float
    message: str

    def check(self, seconds_needed: float = 0.0) -> None:
        if time.monotonic() + seconds_needed >= self.end:
            raise OutOfTime(self.message)

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Within this block, a search raises ``OutOfTime`` once the deadline has passed."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def unlimited() -> AbstractContextManager[None]:
    """A block that finishes work which would be wasted if the deadline stopped it."""
    return Deadline(math.inf, "").enforced()


def check_deadline() -> None:
    if deadline := _current.get():
        deadline.check()
