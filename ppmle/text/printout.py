"""A printed result: a list of parts, as text for a terminal or as HTML for a notebook."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ppmle.text import render
from ppmle.text.escaping import for_html
from ppmle.text.table import Table

_WIDTH = 88
_STYLE = """<style>
.ppmle { max-width: 60em }
.ppmle .good, .ppmle .bad { border-left: 4px solid #2e7d32; padding-left: 0.6em }
.ppmle .bad { border-color: #c62828 }
.ppmle caption { text-align: left; caption-side: top }
.ppmle tbody th[scope] { text-align: left }
.ppmle td { text-align: right }
</style>"""


@dataclass(frozen=True)
class Banner:
    """Whether the result can be trusted, with any reasons as bullets."""

    label: str
    message: str
    bullets: Sequence[str] = ()
    is_good: bool = False


@dataclass(frozen=True)
class Lines:
    """Lines that are never wrapped, and then bullets."""

    lines: Sequence[str] = ()
    bullets: Sequence[str] = ()


# A string is a paragraph.
type Part = str | Banner | Lines | Table


class Printable(ABC):
    """A result that shows the same parts in a terminal and in a notebook."""

    @abstractmethod
    def _printout(self) -> Sequence[Part]: ...

    def __repr__(self) -> str:
        return as_text(self._printout())

    def _repr_html_(self) -> str:
        return as_html(self._printout())


def as_text(parts: Iterable[Part], max_rows: int | None = None) -> str:
    """``max_rows`` is that of each table."""

    def text(part: Part) -> str:
        match part:
            case str():
                return _wrapped(part)
            case Table():
                return render.as_text(part, max_rows)
            case Banner():
                lines = [_wrapped(f"{part.label}: {part.message}")]
            case Lines():
                lines = list(part.lines)
        return "\n".join([*lines, *(_wrapped(item, "  * ") for item in part.bullets)])

    return "\n\n".join(filter(None, map(text, parts)))


def as_html(parts: Iterable[Part]) -> str:
    return "\n".join(['<div class="ppmle">', _STYLE, *map(_html, parts), "</div>"])


def _html(part: Part) -> str:
    match part:
        case str():
            return f"<p>{for_html(part)}</p>"
        case Table():
            return render.as_html(part)
        case Banner():
            words = f"<strong>{for_html(part.label)}</strong>: {for_html(part.message)}"
            opening = f'<p class="{"good" if part.is_good else "bad"}">{words}</p>'
        case Lines():
            opening = f"<p>{'<br>'.join(map(for_html, part.lines))}</p>" if part.lines else ""
    items = "".join(f"<li>{for_html(item)}</li>" for item in part.bullets)
    return opening + (f"<ul>{items}</ul>" if items else "")


def _wrapped(text: str, bullet: str = "") -> str:
    """A line never breaks at a hyphen, which may be part of a label."""
    indent = " " * len(bullet)
    return textwrap.fill(
        text, _WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )
