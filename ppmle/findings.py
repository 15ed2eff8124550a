"""The status of a fit, and the remarks that come with it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    """Whether the likelihood has an ordinary maximum. A status is equal to its name as a string.

    Attributes:
        converged: The estimate is a maximum inside the parameters' range.
        boundary: An estimate is on a boundary of its range, as a variance of zero is.
        no_maximum: An estimate, or the likelihood itself, goes to infinity.
        unidentified: The likelihood is flat in some direction.
    """

    converged = "converged"
    boundary = "boundary"
    no_maximum = "no_maximum"
    unidentified = "unidentified"


# What a printed fit, a table's note and a report say of each status.
STATUS_MEANINGS = {
    Status.converged: "the likelihood has a strict maximum here",
    Status.boundary: "an estimate is on the edge of its range",
    Status.no_maximum: "an estimate or the likelihood runs off to infinity",
    Status.unidentified: "the data cannot determine every parameter",
}


@dataclass(frozen=True)
class Finding:
    """Something about a fit that you should know before you use its numbers.

    Attributes:
        kind: One word for it, such as ``separation``. The manual's page on findings lists them.
        parameters: The labels of the parameters that it concerns, such as ``beta[age]``.
        message: What was found, and what to do about it.
    """

    kind: str
    parameters: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return self.message


def unused_labels(findings: Iterable[Finding]) -> list[str]:
    """The variables and elements that do not enter the likelihood."""
    return [label for each in findings if each.kind == "unused" for label in each.parameters]
