"""The table of what ``ci_kind`` can be. A new kind is a module of two functions, and a row here."""

from collections.abc import Callable
from dataclasses import dataclass

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Selection
from ppmle.inference.intervals.likelihood_ratio import profile_intervals, signed_roots
from ppmle.inference.intervals.wald import wald_intervals, wald_z
from ppmle.workers import Workers


@dataclass(frozen=True)
class IntervalKind:
    """A kind of confidence interval, with the test that agrees with it.

    Attributes:
        name: The value of ``ci_kind``, which also begins the names of a summary's columns.
        label: What tables and legends call it, as in "95% Wald interval".
        possessive: The same in a sentence, as in "the interval is Wald's".
        limits: A row of lower and upper limits for each chosen element. It takes the selection,
            the level, the workers, and whether to show progress.
        z: For each element's null value, a normal score that is beyond the critical value just
            if the confidence set excludes that value. The p-value is its two tails.
        needs_refits: Whether it maximises the likelihood again. It then needs the model, takes
            time, and does not apply to what depends on random effects.
        fallback: What a comparison or a report shows where this kind cannot be had.
    """

    name: str
    label: str
    possessive: str
    limits: Callable[[Selection, float, Workers, bool], Matrix]
    z: Callable[[Selection, Vector], Vector]
    needs_refits: bool = False
    fallback: "IntervalKind | None" = None

    @property
    def without_refits(self) -> "IntervalKind":
        """Itself, or else the first of its fallbacks that needs only the estimates."""
        return self.fallback.without_refits if self.needs_refits and self.fallback else self


WALD = IntervalKind("wald", "Wald", "Wald's", wald_intervals, wald_z)
PROFILE = IntervalKind(
    "profile",
    "profile",
    "the profile's",
    profile_intervals,
    signed_roots,
    needs_refits=True,
    fallback=WALD,
)
INTERVAL_KINDS = {kind.name: kind for kind in (WALD, PROFILE)}

PREFERRED = PROFILE  # What a comparison and a report use unless they are told otherwise.


def interval_kind(ci_kind: object) -> IntervalKind:
    if not isinstance(ci_kind, str) or ci_kind not in INTERVAL_KINDS:
        known = " or ".join(map(repr, INTERVAL_KINDS))
        raise ModelError(f"ci_kind must be {known}, not {ci_kind!r}.")
    return INTERVAL_KINDS[ci_kind]
