"""The ways in which a maximum can be irregular, and one table of what follows from each."""

from dataclasses import dataclass
from enum import StrEnum

from ppmle.findings import Status


class Trouble(StrEnum):
    """Why some coordinates are not at a regular maximum."""

    BOUND = "bound"  # on, or tending to, a bound of the box
    SUPPORT_BOUNDARY = "support boundary"  # where a support that the parameters set meets the data
    RUNAWAY = "runaway"  # tending to infinity, with the likelihood tending to a limit
    UNBOUNDED = "unbounded"  # the likelihood itself tends to infinity
    LINE = "line"  # the likelihood is constant along straight lines
    RIDGE = "ridge"  # it is constant along curves, or over a range
    IDLE = "idle"  # left without effect once others have run off
    SINGULAR = "singular"  # a single maximum, but with no curvature
    KINK = "kink"  # at a corner of the likelihood, as a median is
    STEP = "step"  # found by trying every step or whole number


@dataclass(frozen=True)
class Consequences:
    """What one trouble means for everything that is built on a solution."""

    status: Status
    # The point is a plain maximum once these coordinates are held, so no search need doubt it.
    ordinary: bool = False
    # The likelihood is infinite, so there is no test, no interval and no other maximum to seek.
    unbounded: bool = False
    # The flat directions among these coordinates do not count as parameters.
    unidentified: bool = False
    # The likelihood jumps with these coordinates, so no chi-square applies to them.
    jumps: bool = False
    # Derivatives there say nothing: no score test, no Newton step and no sweep of the variances.
    nonsmooth: bool = False
    # No slope shows when the maximum has moved away, so a profile also sets out from afar.
    sticky: bool = False
    # The trouble is the coordinate's own, and does not pass to one that a constraint ties to it.
    private: bool = False
    # Of the coordinates tied to these, only those that lose their finite limit share the trouble.
    drifts: bool = False


CONSEQUENCES = {
    Trouble.BOUND: Consequences(Status.boundary, ordinary=True, sticky=True, private=True),
    Trouble.SUPPORT_BOUNDARY: Consequences(Status.boundary, jumps=True, nonsmooth=True),
    Trouble.RUNAWAY: Consequences(Status.no_maximum, sticky=True, drifts=True),
    Trouble.UNBOUNDED: Consequences(Status.no_maximum, unbounded=True),
    Trouble.LINE: Consequences(Status.unidentified, unidentified=True, drifts=True),
    Trouble.RIDGE: Consequences(Status.unidentified, unidentified=True, sticky=True, drifts=True),
    Trouble.IDLE: Consequences(Status.unidentified),
    Trouble.SINGULAR: Consequences(Status.unidentified),
    Trouble.KINK: Consequences(Status.converged, nonsmooth=True),
    Trouble.STEP: Consequences(Status.converged, jumps=True, private=True),
}
