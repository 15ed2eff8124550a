"""The default interval: for each row, the method that best holds its level in a small sample."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np

from ppmle.arguments import critical_z
from ppmle.arrays import Mask, Matrix, Vector
from ppmle.fitting.calibration.calibration import MODEL_BASED
from ppmle.fitting.calibration.elements import Pivot
from ppmle.fitting.calibration.quantities import dependence
from ppmle.fitting.calibration.reml import Reml
from ppmle.fitting.calibration.residual_scale import ResidualScale
from ppmle.fitting.quantities.selection import Selection
from ppmle.inference.higher_maximum import HigherMaximumError, report_higher_maximum
from ppmle.inference.intervals.likelihood_ratio import (
    Cutoff,
    Profiling,
    profile_limits,
    profile_statistics,
)
from ppmle.inference.intervals.modified_root import ModifiedRoot
from ppmle.inference.intervals.wald import Statistics, calibrated_rows, t_intervals, t_statistics
from ppmle.inference.modified_ratio import DoesNotApply, ModifiedRatio, modified_ratio
from ppmle.likelihood.vector_function import Stacked
from ppmle.problem.problem import Solved
from ppmle.text.wording import listing
from ppmle.workers import Workers

_PURPOSE = "A profile likelihood interval"
_RIVALLED = "the REML likelihood has a second maximum"


class Explained(NamedTuple):
    """Each row's limits and the name of its method, and why any row has only the profile."""

    limits: Matrix
    methods: list[str]
    reasons: list[str]


def fallback_notes(labels: list[str], reasons: list[str]) -> tuple[str, ...]:
    return tuple(
        f"For {listing(compress(labels, np.equal(reasons, reason)))} the profile is not adjusted, "
        f"because {reason}."
        for reason in dict.fromkeys(filter(None, reasons))
    )


class Method(Protocol):
    def limits(
        self, rows: Selection, ci_prob: float, workers: Workers, show: bool
    ) -> Explained: ...

    def statistics(self, rows: Selection, nulls: Vector) -> Statistics: ...


@dataclass(frozen=True)
class ByPivot(Method):
    """Student's t or the residuals' chi-square, which need no refit."""

    name: str

    def limits(self, rows: Selection, ci_prob: float, workers: Workers, show: bool) -> Explained:
        limits = t_intervals(rows, ci_prob, workers, show)
        return Explained(limits, [self.name] * rows.size, [""] * rows.size)

    def statistics(self, rows: Selection, nulls: Vector) -> Statistics:
        return t_statistics(rows, nulls)


@dataclass(frozen=True, eq=False)
class ByProfile(Method):
    """The profile of the fit's own likelihood, for this ``reason``, or that ``of`` another."""

    name: str = "profile"
    of: Solved | None = None
    cutoff: Cutoff | None = None
    reason: str = ""

    def limits(self, rows: Selection, ci_prob: float, workers: Workers, show: bool) -> Explained:
        profiling = Profiling(rows, _PURPOSE, self.of, self.cutoff)
        with self._unless_rivalled(rows):
            limits = profile_limits(profiling, ci_prob, workers, show)
            return Explained(limits, [self.name] * rows.size, [self.reason] * rows.size)
        return ByProfile(reason=_RIVALLED).limits(rows, ci_prob, workers, show)

    def statistics(self, rows: Selection, nulls: Vector) -> Statistics:
        with self._unless_rivalled(rows):
            return profile_statistics(Profiling(rows, _PURPOSE, self.of, self.cutoff), nulls)
        return ByProfile().statistics(rows, nulls)

    def _unless_rivalled(self, rows: Selection) -> AbstractContextManager[None]:
        """A higher maximum of another likelihood says nothing against the fit."""
        is_own = self.of is None or self.of[1] is rows.fit.solution
        return nullcontext() if is_own else suppress(HigherMaximumError)


@dataclass(frozen=True, eq=False)
class ByModifiedRoot(Method):
    """r*. At a value where it does not apply, the limit or the test stays that of the profile."""

    ratio: ModifiedRatio

    def limits(self, rows: Selection, ci_prob: float, workers: Workers, show: bool) -> Explained:
        profiling, z = self._profiling(rows), critical_z(ci_prob)
        plain = profile_limits(profiling, ci_prob, workers, show)

        def adjusted(k: int) -> tuple[Vector, str, str]:
            try:
                limits, reasons = ModifiedRoot(self.ratio, profiling.targets[k]).limits(plain[k], z)
            except DoesNotApply as reason:
                limits, reasons = plain[k], [str(reason)] * np.count_nonzero(~np.isnan(plain[k]))
            return limits, ("r*", "r* and profile", "profile")[len(reasons)], [*reasons, ""][0]

        moving = np.flatnonzero(rows.se != 0).tolist()
        methods, reasons = ["r*"] * rows.size, [""] * rows.size
        for k, found in zip(moving, profiling.map(adjusted, moving, workers, show), strict=True):
            plain[k], methods[k], reasons[k] = found
        return Explained(plain, methods, reasons)

    def statistics(self, rows: Selection, nulls: Vector) -> Statistics:
        profiling = self._profiling(rows)
        found = profile_statistics(profiling, nulls)
        for k in np.flatnonzero(np.isfinite(found.t)):
            work = f"The profile of {rows.labels[k]}"
            with suppress(DoesNotApply), report_higher_maximum(rows.fit, work):
                found.t[k] = ModifiedRoot(self.ratio, profiling.targets[k]).at(nulls[k])
        return found

    def _profiling(self, rows: Selection) -> Profiling:
        return Profiling(rows, _PURPOSE, (self.ratio.problem, self.ratio.solution))


def explained_intervals(
    chosen: Selection, ci_prob: float, workers: Workers, show: bool
) -> Explained:
    limits, words = np.empty((chosen.size, 2)), np.empty((2, chosen.size), dtype=object)
    for rows, method in methods_of(chosen):
        limits[rows], *words[:, rows] = method.limits(chosen.where(rows), ci_prob, workers, show)
    return Explained(limits, *words.tolist())


def adjusted_intervals(chosen: Selection, ci_prob: float, workers: Workers, show: bool) -> Matrix:
    return explained_intervals(chosen, ci_prob, workers, show).limits


def adjusted_statistics(chosen: Selection, nulls: Vector) -> Statistics:
    t, df = np.empty((2, chosen.size))
    for rows, method in methods_of(chosen):
        t[rows], df[rows] = method.statistics(chosen.where(rows), nulls[rows])
    return Statistics(t, df)


def methods_of(chosen: Selection) -> Iterator[tuple[Mask, Method]]:
    """Some rows and their method, until each row has had one."""
    chosen.require_not_random()
    left = np.ones(chosen.size, dtype=bool)
    for rows, method in _of_normal(chosen):
        if rows.any():
            yield rows, method
        left &= ~rows
    if left.any():
        yield left, _general(chosen.where(left))


def _general(chosen: Selection) -> Method:
    fit = chosen.fit
    fit.require_model(_PURPOSE)
    if fit.cov_kind not in MODEL_BASED:
        reason = f"it is rescaled to the {fit.cov_kind} covariance"
        return ByProfile(cutoff=Cutoff(calibrated_rows(chosen).df), reason=reason)
    try:
        return ByModifiedRoot(modified_ratio(fit))
    except DoesNotApply as reason:
        return ByProfile(reason=str(reason))


def _of_normal(chosen: Selection) -> Iterator[tuple[Mask, Method]]:
    """The rows that have a method of their own because the response is normal."""
    fit, found = chosen.fit, calibrated_rows(chosen)
    has_error = ~np.isnan(found.se)
    is_scale, is_linear = has_error & (found.pivot >= Pivot.POWER), found.pivot == Pivot.LINEAR
    is_linear &= has_error & (not fit.has_model or fit.calibration.t_is_best)
    yield is_scale, ByPivot("chi-square")
    yield is_linear, ByPivot("t")
    if not fit.has_model or (method := fit.calibration.method) is None:
        return
    uses = dependence(fit, Stacked([quantity.function for quantity in chosen]))
    left = ~is_scale & ~is_linear
    is_mean = left & ~uses.on_spread
    if isinstance(method, ResidualScale):
        cutoff = Cutoff(method.df, method.count)
        yield is_mean, ByProfile("F profile", fit.require_model(_PURPOSE), cutoff)
    if isinstance(method, Reml):
        # What the data leave open is held at some value for REML, and so has no profile there.
        left &= ~np.isnan(chosen.mle)
        df, whole = (
            np.nan_to_num(found.df, nan=np.inf, posinf=np.inf),
            (method.problem, method.solution),
        )
        is_mean &= left & ((given := method.given_spread) is not None)
        yield is_mean, ByProfile("F profile", given, Cutoff(df[is_mean]))
        is_both = left & uses.on_mean & ~is_mean
        yield is_both, ByProfile("F profile", whole, Cutoff(df[is_both], df[is_both]))
        yield left & ~is_mean & ~is_both, ByProfile("REML profile", whole)
