"""The parts of a page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ppmle.display.tables import Table
from ppmle.errors import PpmleError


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


def attempt[T](make: Callable[[], T], notice: Callable[[Exception], None] | None = None) -> T | str:
    """The result, or else the reason why there is none: one part must not cost the whole page."""
    try:
        return make()
    except PpmleError as error:
        if notice:
            notice(error)
        return str(error)
    except Exception as error:
        return f"It failed with {type(error).__name__}: {error}"


def block_or_reason(title: str, make: Callable[[str], Block]) -> Block:
    found = attempt(lambda: make(title))
    return Block(title, omissions=[f"Left out. {found}"]) if isinstance(found, str) else found
