"""The estimate, covariance and degrees of freedom behind a fit's default intervals and tests."""

from dataclasses import dataclass, replace

import numpy as np

from ppmle.arrays import Mask
from ppmle.errors import ModelError, warn
from ppmle.fitting.calibration.degrees import INFINITE, Constant, Degrees
from ppmle.fitting.calibration.reml import Reml, ample_df, reml_of
from ppmle.fitting.calibration.residual_scale import ResidualScale, residual_scale
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.problem.normal import NormalResponse, normal_response
from ppmle.problem.problem import Problem

MODEL_BASED = ("observed", "expected")  # The covariances that take the model at its word.
_NO_REML = (
    "The REML variances of this fit could not be found, so its intervals and p-values are those "
    "of large samples. fit(model, reml=True) says why."
)


@dataclass(frozen=True, eq=False)
class Calibration:
    """For a fit that needs no correction, this holds its own solution and covariance.

    Attributes:
        solution: Its point has the unbiased or REML variances, and the mean that goes with them.
        covariance: That of the point's coordinates.
        normal: The roles of the coordinates, if the response is normal.
        method: What a lone residual scale or a REML fit adds for the intervals that refit.
        t_is_best: Whether a linear coefficient's t interval is as good as any that refits.
    """

    solution: Solution
    covariance: Covariance
    normal: NormalResponse | None = None
    method: ResidualScale | Reml | None = None
    t_is_best: bool = False

    @property
    def degrees(self) -> Degrees:
        return self.covariance.degrees

    @property
    def is_corrected(self) -> bool:
        """Whether anything differs from the theory of large samples."""
        return self.degrees != INFINITE


def calibration_of(
    problem: Problem, solution: Solution, n_params: int, cov_kind: str, own: Covariance | None
) -> Calibration:
    own = own or Covariance(solution.cov_factor)
    is_usable = np.isfinite(solution.loglik) and not solution.jumping.size
    normal = normal_response(problem, solution.point) if is_usable else None
    plain = Calibration(solution, own, normal)
    if normal is None:
        return plain
    if cov_kind not in MODEL_BASED:
        return replace(plain, t_is_best=not normal.in_mean[solution.on_bounds].any())
    # Only a profile follows the other coefficients to their bounds.
    is_free = bool(
        problem.conditions.is_equality.all() and not problem.box.bounded[normal.in_mean].any()
    )
    if not normal.in_spread.any():
        return replace(plain, t_is_best=is_free)
    is_separable = normal.is_separable and not _are_tied(problem, solution, normal)
    # A bound may hold the spread, which is then no estimate from the residuals.
    is_held = problem.box.touching(solution.point)[normal.in_spread].all()
    count = _observations(problem)
    df = count - n_params + int((normal.in_spread & ~normal.in_mean).sum())
    if is_separable and normal.log_scale is not None:
        if is_held or df <= 0:
            return plain
        scale = residual_scale(problem, solution, normal, count, df)
        return Calibration(*scale.unbiased(solution, own), normal, scale, is_free)
    if is_separable and normal.in_mean.any():
        if least := ample_df(problem, solution, normal):
            return Calibration(
                solution, own._replace(degrees=Constant(least)), normal, None, is_free
            )
        if reml := _reml(problem, solution, normal):
            return Calibration(reml.solution, reml.covariance, normal, reml, is_free)
    if problem.latents.names or problem.options.reml or is_held or not 0 < df < count:
        return plain
    # No likelihood of the spread alone is to be had, so the residuals' count stands in for one.
    inflated = own._replace(cov_factor=own.cov_factor * np.sqrt(count / df), degrees=Constant(df))
    return Calibration(solution, inflated, normal)


def _reml(problem: Problem, solution: Solution, normal: NormalResponse) -> Reml | None:
    if not (normal.is_linear or problem.latents.names):
        return None
    problem.require_unchanged(solution, "A REML variance")
    try:
        return reml_of(problem, solution, normal)
    except (SearchFailed, ModelError):
        # Without random effects the residuals' count is left to go by.
        if problem.latents.names:
            warn(_NO_REML)
        return None


def _observations(problem: Problem) -> float:
    weights = problem.options.weights
    return float(problem.nobs or 0) if weights is None else float(weights.sum())


def _are_tied(problem: Problem, solution: Solution, normal: NormalResponse) -> bool:
    """Whether a constraint links the mean to the spread."""
    used: Mask = problem.conditions.slopes(solution.point) != 0
    return bool((used[:, normal.in_mean].any(axis=1) & used[:, normal.in_spread].any(axis=1)).any())
