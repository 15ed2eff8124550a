"""The sections and blocks of a report, and what takes the place of a block that fails."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ppmle.display.report.advice import for_reader
from ppmle.errors import PpmleError
from ppmle.inference.higher_maximum import HigherMaximumError
from ppmle.text.table import Table


@dataclass(frozen=True)
class Image:
    """An image as a data URI, with its size in CSS pixels and its content in words."""

    source: str
    width: int
    height: int
    description: str


@dataclass(frozen=True)
class PageBlock:
    """What stands under one heading, in this order.

    Attributes:
        paragraphs: What the block shows of this model.
        caption: How to read it.
        legend: That of all the images.
        images: The plots.
        table: The numbers.
        bullets: Remarks.
        omissions: What is missing, and why.
    """

    caption: str = ""
    table: Table | None = None
    images: Sequence[Image] = ()
    legend: Image | None = None
    omissions: Sequence[str] = ()
    paragraphs: Sequence[str] = ()
    bullets: Sequence[str] = ()


# By heading, in the order of the page. None stands for what does not apply to this model.
type Blocks = Mapping[str, PageBlock | None]


def attempt[T](
    make: Callable[[], T], higher_maxima: list[HigherMaximumError] | None = None
) -> T | str:
    """The result, or else the reason why there is none: one part must not cost the whole page.

    A profile that rises above the fit puts all else in doubt, so ``higher_maxima`` keeps its error.
    """
    try:
        return make()
    except HigherMaximumError as error:
        if higher_maxima is not None:
            higher_maxima.append(error)
        return "A profile found a higher maximum than the fit's."
    except PpmleError as error:
        return for_reader(str(error))
    except Exception as error:
        return f"It failed with {type(error).__name__}: {error}"


def block_or_reason(found: PageBlock | str | None) -> PageBlock | None:
    return PageBlock(omissions=[f"Left out. {found}"]) if isinstance(found, str) else found


def cut_note(shown: int, total: int, noun: str = "rows", which: str = "") -> list[str]:
    return [f"Only {shown} of {total:,} {noun}{which} are shown."] if shown < total else []
