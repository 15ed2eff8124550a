"""How the estimates, intervals and tests of a model behave at known true values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.linalg import null_space

from ppmle.arguments import checked_count, critical_z
from ppmle.arrays import Mask, Matrix, Seed, Vector, axes_of
from ppmle.errors import ModelError, PpmleError, collected_warnings
from ppmle.fitting.assembly import assemble
from ppmle.fitting.covariance.kinds import score_variance
from ppmle.fitting.quantities.selection import Selection, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.null import nearly_meets
from ppmle.inference.intervals.kinds import STUDENT, interval_kind
from ppmle.inference.resampling import replicates
from ppmle.inference.resampling.replicates import ParametricResampler, Refitter, map_replicates
from ppmle.optimize.solution import Solution
from ppmle.optimize.whitening import whitening_of
from ppmle.problem.build import build_problem
from ppmle.problem.problem import Problem
from ppmle.problem.starts import require_in_support
from ppmle.text.printout import Lines, as_text
from ppmle.text.table import MOST_PRINTED_ROWS, Table
from ppmle.text.wording import listing
from ppmle.workers import Workers

type Statistics = Callable[[Fit], Mapping[str, float]]

_MISSED_VALUE = 1e-10  # The share by which rounding may make the truth miss a fixed value.
# Data sets drawn to see whether the support moves. One alone may have no row near its boundary.
_SUPPORT_DRAWS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A simulation study.

    Attributes:
        table: For each element: ``truth``, ``bias`` with its Monte Carlo error, ``sd``,
            ``rmse``, the mean standard error ``se``, the Cramér-Rao ``bound`` on ``sd``,
            ``efficiency`` (bound² / rmse²), the ``coverage`` with its Monte Carlo error, and the
            ``draws`` that gave an estimate. A replicate with no interval counts as one that missed.
        draws: The estimates along ``draw``, with their ``status`` as a coordinate.
        statistics: What ``statistics=`` returned, a row for each replicate.
        counts: How many replicates ended with each status, or ``failed``.
    """

    table: pd.DataFrame
    draws: xr.Dataset
    statistics: pd.DataFrame
    counts: Mapping[str, int]

    def __repr__(self) -> str:
        heading = f"Simulation study: {replicates.described(self.counts)}"
        return as_text([Lines([heading]), Table(self.table, ".4g")], MOST_PRINTED_ROWS)


def simulation_study(
    model: pm.Model | Fit | None = None,
    truth: Mapping[Any, Any] | None = None,
    draws: int = 1000,
    *,
    var_names: VarNames = None,
    ci_prob: float = 0.95,
    ci_kind: str | None = None,
    statistics: Statistics | None = None,
    random_seed: Seed = None,
    workers: Workers = None,
    progressbar: bool = True,
) -> Study:
    """Draw data sets at known values, refit each, and see how the estimates behave.

    Args:
        model: A model, or a fit, whose options and covariance the refits then share. Its
            predictors are kept and its responses redrawn.
        truth: The true values by name or label. With a fit, any left out are its estimates.
        draws: The number of data sets.
        var_names: Parameters, Deterministics or functions. By default, all the parameters.
        ci_prob: The level of the intervals whose coverage is counted.
        ci_kind: As in ``summary``, whose default it shares.
        statistics: A function from each replicate's ``Fit`` to a dict of numbers, such as the
            p-values of tests.
        random_seed: Makes the study repeatable.
        workers: Local processes or a Dask client for the refits, as in ``fit``.
        progressbar: Whether to show progress.

    Returns:
        The study, whose ``table`` has each estimate's bias, error and coverage.
    """
    draws = checked_count("draws", draws, 2)
    critical_z(ci_prob)
    kind = STUDENT if ci_kind is None else interval_kind(ci_kind)
    fit = model if isinstance(model, Fit) else None
    problem = fit.require_model("A simulation study")[0] if fit else build_problem(model)
    x = _true_point(problem, fit, {} if truth is None else truth)
    resample = ParametricResampler(problem, x, "A simulation study", "Give every row its limit.")
    at_truth, has_bound = _truth_as_solution(problem, x)
    has_bound = has_bound and not _support_moves(resample, at_truth)
    true = select(assemble(problem, at_truth), var_names)
    refit, unknown = Refitter(problem, at_truth, true), np.full(true.size, np.nan)

    def replicate(rng: np.random.Generator) -> tuple[str, Matrix, dict[str, float]]:
        """Its status; its estimates, errors, lower and upper limits; and its statistics."""
        status, values, solution = refit(drawn := resample(rng))
        bare = status, np.vstack([values, unknown, unknown, unknown]), dict[str, float]()
        if solution is None:
            return bare
        with collected_warnings():
            # Of the search's steps only the first is kept, which tells what has moved.
            refitted = assemble(drawn, replace(solution, path=solution.path[:1], peaks=()))
            try:
                refitted = refitted.with_cov(fit.cov_kind, **fit.cov_options) if fit else refitted
                chosen = select(refitted, var_names)
                table = np.vstack([values, chosen.se, kind.limits(chosen, ci_prob, None, False).T])
            except PpmleError:
                return bare
            return status, table, dict(statistics(refitted)) if statistics else {}

    results = map_replicates(replicate, draws, random_seed, workers, progressbar, "Study")
    status, tables, asked = zip(*results, strict=True)
    values, se, lower, upper = np.stack(tables, axis=1)
    counts = replicates.tally(status)
    replicates.warn_of_losses(values, true.layout.labels, counts)
    return Study(
        _performance(true, has_bound, values, se, (lower <= true.mle) & (true.mle <= upper)),
        replicates.as_draws(true.layout, values, status),
        pd.DataFrame(list(asked)).rename_axis("draw"),
        counts,
    )


def _true_point(problem: Problem, fit: Fit | None, truth: Mapping[Any, Any]) -> Vector:
    space, layout = problem.space, problem.space.layout
    known = fit.estimates.value if fit else np.full(layout.size, np.nan)
    natural = layout.fill(known, truth, "truth")
    if lacking := listing(np.array(layout.labels)[~np.isfinite(natural)]):
        raise ModelError(f"truth needs a finite value for {lacking}.")
    x = space.coordinates(natural)
    for name in layout.names:
        require_in_support(space, x, name, natural, "truth")
    unit = fit.require_model("A simulation study")[1].units if fit else np.zeros(x.size)
    is_met = nearly_meets(problem.conditions.equalities, x, unit)
    if not is_met or not np.allclose(problem.box.clip(x), x, rtol=_MISSED_VALUE, atol=0):
        raise ModelError("truth contradicts the fit's fixed= or constraints=.")
    return problem.box.clip(x)


def _truth_as_solution(problem: Problem, x: Vector) -> tuple[Solution, bool]:
    """The truth as a solution whose covariance is the Cramér-Rao bound, if there is one."""
    box, equalities = problem.box, problem.conditions.equalities
    basis = axes_of(box.off_bounds(x) & ~problem.space.discrete)
    if equalities:
        basis = basis @ null_space(equalities.slopes(x) @ basis)
    size = basis.shape[1]
    # The second pass wins back the digits that an ill-conditioned design cost the first.
    for _ in range(2 if size and not problem.latents.names else min(size, 1)):
        information = score_variance(problem, x, "expected", basis=basis)
        whitening = whitening_of(np.nan_to_num(information), np.ones(basis.shape[1], bool))
        basis = basis @ whitening.cov_factor
    has_bound = basis.shape[1] == size and not problem.space.discrete.any()
    value = problem.likelihood.value(x)
    solution = Solution.regular(x, value, basis, path=((x, value),))
    return solution.with_bounds(np.flatnonzero(box.touching(x))), has_bound


def _support_moves(resample: ParametricResampler, at_truth: Solution) -> bool:
    """Whether data drawn at the truth are mostly impossible half a standard error away."""
    nearby = [at_truth.point + k * column for column in at_truth.cov_factor.T for k in (0.5, -0.5)]
    drawn = [resample(rng) for rng in np.random.default_rng(0).spawn(_SUPPORT_DRAWS)]
    if not (nonsmooth := drawn[0].likelihood.nonsmooth) or not nonsmooth.boundaries:
        return False
    inside = [x for x in nearby if drawn[0].box.contains(x)]
    n_impossible = sum(any(one.likelihood.value(x) == -np.inf for x in inside) for one in drawn)
    return n_impossible > _SUPPORT_DRAWS / 2


def _performance(
    true: Selection, has_bound: bool, values: Matrix, se: Matrix, is_covered: Mask
) -> pd.DataFrame:
    """The study's table, from arrays with a row for each replicate."""
    truth, coverage = true.mle, is_covered.mean(axis=0)
    bound = true.se * (1 if has_bound else np.nan)
    (mean, sd), mse = replicates.moments(values), replicates.moments((values - truth) ** 2)[0]
    used = (~np.isnan(values)).sum(axis=0)
    columns = {
        "truth": truth,
        "bias": mean - truth,
        "mcse_bias": sd / np.sqrt(np.maximum(used, 1)),
        "sd": sd,
        "rmse": np.sqrt(mse),
        "se": replicates.moments(se)[0],
        "bound": bound,
        "efficiency": bound**2 / np.where(mse > 0, mse, np.nan),
        "coverage": coverage,
        "mcse_coverage": np.sqrt(coverage * (1 - coverage) / len(values)),
        "draws": used,
    }
    return pd.DataFrame(columns, true.layout.labels)
