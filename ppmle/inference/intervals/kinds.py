"""The table of what ``ci_kind`` can be. A new kind is a module of two functions, and a row here."""

from collections.abc import Callable
from dataclasses import dataclass

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.calibration.quantities import is_corrected
from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.adjusted import (
    Explained,
    adjusted_intervals,
    adjusted_statistics,
    explained_intervals,
)
from ppmle.inference.intervals.likelihood_ratio import profile_intervals, signed_roots
from ppmle.inference.intervals.wald import (
    Statistics,
    t_intervals,
    t_statistics,
    wald_intervals,
    wald_z,
)
from ppmle.workers import Workers


@dataclass(frozen=True)
class IntervalKind:
    """A kind of confidence interval, with the test that agrees with it.

    Attributes:
        name: The value of ``ci_kind``.
        label: What tables and legends call it, as in "95% Wald interval".
        possessive: The same in a sentence, as in "the interval is Wald's".
        limits: A row of lower and upper limits for each chosen element. It takes the selection,
            the level, the workers, and whether to show progress.
        statistics: For each element's null value, a t that is beyond the critical value just if
            the confidence set excludes that value. The p-value is its two tails.
        needs_refits: Whether it maximises the likelihood again. It then needs the model, takes
            time, and does not apply to what depends on random effects.
        fallback: What a comparison or a report shows where this kind cannot be had.
        explaining: As ``limits``, for a kind that chooses a method for each row and says which.
    """

    name: str
    label: str
    possessive: str
    limits: Callable[[Selection, float, Workers, bool], Matrix]
    statistics: Callable[[Selection, Vector], Statistics]
    needs_refits: bool = False
    fallback: "IntervalKind | None" = None
    explaining: Callable[[Selection, float, Workers, bool], Explained] | None = None

    @property
    def column(self) -> str:
        """What begins the names of a summary's columns. A t interval is one of Wald's."""
        return WALD.name if self is STUDENT else self.name

    def without_refits(self, fit: Fit) -> "IntervalKind":
        """Itself, or else its fallback. Where t would add nothing, that goes by Wald's name."""
        kind = self.fallback or self
        return WALD if kind is STUDENT and not is_corrected(fit) else kind

    def explained(
        self, chosen: Selection, ci_prob: float, workers: Workers, show: bool
    ) -> Explained:
        if self.explaining:
            return self.explaining(chosen, ci_prob, workers, show)
        limits = self.limits(chosen, ci_prob, workers, show)
        return Explained(limits, [self.label] * chosen.size, [""] * chosen.size)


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
STUDENT = IntervalKind("t", "t", "Student's", t_intervals, t_statistics)
ADJUSTED = IntervalKind(
    "adjusted",
    "adjusted",
    "the adjusted profile's",
    adjusted_intervals,
    adjusted_statistics,
    needs_refits=True,
    fallback=STUDENT,
    explaining=explained_intervals,
)
INTERVAL_KINDS = {kind.name: kind for kind in (ADJUSTED, PROFILE, STUDENT, WALD)}

PREFERRED = ADJUSTED  # What a comparison and a report use unless they are told otherwise.


def kind_or_quick(fit: Fit, ci_kind: object) -> IntervalKind:
    """The kind that was asked for, or else the best that needs no refit."""
    return PREFERRED.without_refits(fit) if ci_kind is None else interval_kind(ci_kind)


def interval_kind(ci_kind: object) -> IntervalKind:
    if not isinstance(ci_kind, str) or ci_kind not in INTERVAL_KINDS:
        known = ", ".join(map(repr, INTERVAL_KINDS))
        raise ModelError(f"ci_kind must be one of {known}, not {ci_kind!r}.")
    return INTERVAL_KINDS[ci_kind]
