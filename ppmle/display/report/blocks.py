"""The parts of a page, and the time that is left for making them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ppmle.display.tables import Table
from ppmle.errors import ModelError, PpmleError
from ppmle.progress import Advance


@dataclass(frozen=True)
class Picture:
    """An image as a data URI, with its size in CSS pixels and its content in words."""

    source: str
    width: int
    height: int
    description: str


@dataclass(frozen=True)
class Block:
    """A table or some plots under one heading. ``omissions`` say what is missing, and why."""

    title: str
    caption: str = ""
    table: Table | None = None
    pictures: Sequence[Picture] = ()
    legend: Picture | None = None
    omissions: Sequence[str] = ()


@dataclass(frozen=True)
class Clock:
    """Work that is optional asks here before it starts."""

    max_seconds: float
    advance: Advance
    started: float = field(default_factory=time.monotonic)

    def require(self, seconds: float = 0.0) -> None:
        if time.monotonic() - self.started + seconds > self.max_seconds:
            raise ModelError(f"It would take the report past max_seconds={self.max_seconds:g}.")


def attempt[T](make: Callable[[], T]) -> T | str:
    """The result, or else the reason why there is none: one part must not cost the whole page."""
    try:
        return make()
    except PpmleError as error:
        return str(error)
    except Exception as error:
        return f"It failed with {type(error).__name__}: {error}"


def block_or_reason(title: str, make: Callable[[str], Block]) -> Block:
    found = attempt(lambda: make(title))
    return Block(title, omissions=[f"Left out. {found}"]) if isinstance(found, str) else found
