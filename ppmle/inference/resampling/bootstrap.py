"""The parametric, case and cluster bootstrap, with percentile and BCa intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from ppmle.arguments import checked_count, critical_z, require_choice
from ppmle.arrays import Matrix, Seed, Vector
from ppmle.errors import ModelError, warn
from ppmle.findings import Status
from ppmle.fitting.covariance.covariance import lacks_robust_error
from ppmle.fitting.quantities.selection import Filter, Selection, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.confint import interval_dataset
from ppmle.inference.resampling import replicates
from ppmle.model.layout import Layout
from ppmle.optimize.refit import batched_refits
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.text.printout import Lines, as_text
from ppmle.text.table import MOST_PRINTED_ROWS, Table
from ppmle.text.wording import listing
from ppmle.workers import Workers

_KINDS = ("parametric", "case", "cluster")
_CI_KINDS = ("percentile", "bca")
# A replicate within this share of the estimate is equal to it, as is common with discrete data.
_TIED = 1e-9

type _Resampler = replicates.ParametricResampler | replicates.CaseResampler


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The estimates from each replicate.

    A replicate on a boundary has the bound as its estimate, and one that diverges has ±inf. Both
    count in the intervals. What a replicate leaves undefined is NaN, and is left out.

    Attributes:
        kind: ``parametric``, ``case`` or ``cluster``.
        status: That of each replicate: a fit's status, or ``failed``.
    """

    kind: str
    status: tuple[str, ...]
    layout: Layout
    mle: Vector
    values: Matrix
    acceleration: Vector

    @property
    def counts(self) -> dict[str, int]:
        """How many replicates ended with each status."""
        return replicates.tally(self.status)

    @property
    def draws(self) -> xr.Dataset:
        """The replicates' estimates along ``draw``, with their ``status`` as a coordinate."""
        return replicates.as_draws(self.layout, self.values, self.status)

    def confint(self, *, ci_prob: float = 0.95, ci_kind: str = "bca") -> xr.Dataset:
        """Confidence intervals, with their limits along a last dimension ``ci_bound``.

        Args:
            ci_prob: The confidence level.
            ci_kind: ``"bca"`` (bias-corrected and accelerated) or ``"percentile"``.
        """
        return interval_dataset(self.layout, self._limits(ci_prob, ci_kind))

    def summary(self, *, ci_prob: float = 0.95, ci_kind: str = "bca") -> pd.DataFrame:
        """A table of ``mle``, ``se``, ``bias``, the interval, and the ``draws`` that gave a value.

        Args:
            ci_prob: The confidence level.
            ci_kind: ``"bca"`` or ``"percentile"``.
        """
        limits, (mean, sd) = self._limits(ci_prob, ci_kind), replicates.moments(self.values)
        name = f"{ci_kind}{100 * ci_prob:g}"
        columns = {"mle": self.mle, "se": sd, "bias": mean - self.mle}
        columns |= {f"{name}_lb": limits[:, 0], f"{name}_ub": limits[:, 1]}
        used = (~np.isnan(self.values)).sum(axis=0)
        return pd.DataFrame({**columns, "draws": used}, self.layout.labels)

    def __repr__(self) -> str:
        heading = f"{self.kind.capitalize()} bootstrap: {replicates.described(self.counts)}"
        return as_text([Lines([heading]), Table(self.summary(), ".4g")], MOST_PRINTED_ROWS)

    def _limits(self, ci_prob: float, ci_kind: str) -> Matrix:
        require_choice("ci_kind", ci_kind, _CI_KINDS)
        z = critical_z(ci_prob) * np.array([-1.0, 1.0])
        limits = np.full((self.mle.size, 2), np.nan)
        for k, column in enumerate(self.values.T):
            if (column := np.sort(column[~np.isnan(column)])).size:
                adjusted = _bca(z, column, self.mle[k], self.acceleration[k])
                limits[k] = _quantiles(column, ndtr(adjusted if ci_kind == "bca" else z))
        return limits


def bootstrap(
    fit: Fit,
    draws: int = 1000,
    *,
    kind: str | None = None,
    groups: Any = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    workers: Workers = None,
    progressbar: bool = True,
) -> Bootstrap:
    """Refit the model to resampled or simulated data.

    Args:
        fit: The fit, from which every refit starts.
        draws: The number of replicates.
        kind: ``"case"`` draws observations with replacement, ``"cluster"`` draws whole groups,
            and ``"parametric"`` draws new responses from the fitted model. By default it is
            ``"cluster"`` if there are groups, and otherwise ``"case"``.
        groups: A label for each observation. By default, those of a clustered fit.
        var_names: Parameters, Deterministics or functions. By default, all the parameters.
        filter_vars: ``"like"`` or ``"regex"``, as in ArviZ.
        coords: The elements to keep, as in ArviZ.
        random_seed: Makes the replicates repeatable.
        workers: Local processes or a Dask client for the refits, as in ``fit``.
        progressbar: Whether to show progress.

    Returns:
        The replicates' estimates, whose ``summary`` gives standard errors and intervals.

    Raises:
        ModelError: The fit has no finite estimate, or the model does not allow this kind.
    """
    problem, solution = fit.require_model("The bootstrap")
    draws = checked_count("draws", draws, 2)
    if fit.status is Status.no_maximum:
        raise ModelError(
            "The fit has no maximum, so there is no estimate to bootstrap. Use confint(fit) for "
            'one-sided intervals, or fit with penalty="firth".'
        )
    kind, resample = _resampler(fit, kind, groups)
    chosen = select(fit.with_cov("observed"), var_names, filter_vars=filter_vars, coords=coords)
    task = _Refits(problem, solution, chosen, resample)
    results = replicates.map_batches(
        task, task.count, draws, random_seed, workers, progressbar, "Bootstrap"
    )
    status, estimates, scores = zip(*results, strict=True)
    values, slopes = np.array(estimates), chosen.cov_factor
    lacking = np.zeros(chosen.size, dtype=bool)
    if isinstance(resample, replicates.CaseResampler):
        centred, counts = resample.unit_scores()
        if degeneracy := resample.degeneracy():
            lacking = lacks_robust_error(slopes, degeneracy)
    else:
        centred, counts = scores - np.mean(scores, axis=0), np.full(draws, 1 / draws)
    labels, known = np.array(chosen.layout.labels), ~np.isnan(chosen.mle) & ~lacking
    if lacking.any():
        values[:, lacking] = np.nan
        warn(
            f"The {kind} bootstrap of {listing(labels[lacking])} is NaN: "
            f"it rests on a single {'observation' if kind == 'case' else 'cluster'}, which every "
            'replicate either has as it is or lacks. kind="parametric" draws it anew.'
        )
    replicates.warn_of_losses(values[:, known], labels[known].tolist(), replicates.tally(status))
    acceleration = np.array([_acceleration(centred @ slope, counts) for slope in slopes])
    return Bootstrap(kind, status, chosen.layout, chosen.mle, values, acceleration)


class _Refits:
    """The status and estimates of up to ``count`` replicates, and their scores at the fit."""

    def __init__(
        self, problem: Problem, solution: Solution, chosen: Selection, resample: _Resampler
    ) -> None:
        self._solution, self._resample = solution, resample
        self._refit = replicates.Refitter(problem, solution, chosen)
        example = resample.example
        self._batched = batched_refits(problem.objective, solution, example) if example else None
        self.count = self._batched.count if self._batched else 1

    def __call__(self, rngs: replicates.Generators) -> list[tuple[str, Vector, Vector]]:
        if not self._batched:
            return [self._alone(self._resample(rng)) for rng in rngs]
        drawn = [self._resample.draw(rng) for rng in rngs]
        return [
            (str(Status.converged), self._refit.elements(found), score)
            if found
            else self._alone(self._resample.problem(replicate))
            for replicate, (found, score) in zip(drawn, self._batched(drawn), strict=True)
        ]

    def _alone(self, drawn: Problem) -> tuple[str, Vector, Vector]:
        first = drawn.likelihood.expand(self._solution.point, self._solution.cov_factor)
        return *self._refit(drawn, first)[:2], first.score


def _resampler(fit: Fit, kind: str | None, groups: Any) -> tuple[str, _Resampler]:
    problem, solution = fit.require_model("The bootstrap")
    if kind is None and groups is None and fit.cov_kind == "hac":
        raise ModelError(
            "A HAC fit has dependent rows, which the case bootstrap would ignore. To resample "
            "blocks, pass groups= with a label for each run of consecutive rows."
        )
    if groups is None and kind in (None, "cluster"):
        groups = fit.cov_options.get("groups")
    kind = ("case" if groups is None else "cluster") if kind is None else kind
    require_choice("bootstrap of kind", kind, _KINDS)
    if (kind == "cluster") != (groups is not None):
        raise ModelError('groups= and kind="cluster" go together.')
    if kind == "parametric":
        purpose, advice = "The parametric bootstrap", 'Use kind="case".'
        return kind, replicates.ParametricResampler(problem, solution.point, purpose, advice)
    try:
        return kind, replicates.CaseResampler(problem, solution, groups)
    except ModelError as error:
        raise (ModelError(f'{error} Use kind="parametric".') if kind == "case" else error) from None


def _acceleration(influence: Vector, counts: Vector) -> float:
    """A sixth of the skewness of the estimate's linear part (Efron 1987)."""
    with np.errstate(all="ignore"):
        return float(counts @ influence**3 / (6 * (counts @ influence**2) ** 1.5))


def _bca(z: Vector, column: Vector, mle: float, acceleration: float) -> Vector:
    """NaN where the estimate has no influence function, or lies outside all the replicates."""
    if column[0] == column[-1] == mle:
        return z
    ties = np.isclose(column, mle, rtol=_TIED, atol=0)
    bias = ndtri(np.mean((column < mle) & ~ties) + ties.mean() / 2)
    with np.errstate(all="ignore"):
        stretch = np.maximum(1 - acceleration * (bias + z), 0)
        return bias + (bias + z) / stretch if np.isfinite(bias) else z * np.nan


def _quantiles(ordered: Vector, levels: Vector) -> Vector:
    """Linear interpolation, except that a neighbour at ±inf is the answer."""
    position = np.nan_to_num(levels) * (ordered.size - 1)
    low, high = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    with np.errstate(invalid="ignore"):
        between = np.where(np.isinf(low), low, low + (position % 1) * (high - low))
    return np.where(np.isnan(levels), np.nan, between)
