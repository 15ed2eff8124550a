"""The status of a fit, and the remarks that come with it."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    """Whether the likelihood has an ordinary maximum."""

    converged = "converged"
    boundary = "boundary"
    no_maximum = "no_maximum"
    unidentified = "unidentified"


@dataclass(frozen=True)
class Finding:
    """Something that a careful statistician would remark on, and the labels that it concerns."""

    kind: str
    parameters: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return self.message
