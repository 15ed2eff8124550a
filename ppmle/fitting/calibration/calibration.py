"""The estimate, covariance and degrees of freedom behind a fit's default intervals and tests."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ppmle.arrays import Mask
from ppmle.errors import ModelError, warn
from ppmle.fitting.calibration.degrees import INFINITE, Constant, Degrees
from ppmle.fitting.calibration.reml import Reml, reml_of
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
    """

    solution: Solution
    covariance: Covariance
    normal: NormalResponse | None = None
    method: ResidualScale | Reml | None = None
    # Whether the covariance is one that does not take the model at its word.
    is_robust: bool = False

    @property
    def degrees(self) -> Degrees:
        return self.covariance.degrees

    @property
    def has_exact_coefficients(self) -> bool:
        """Whether a linear coefficient's t interval is as good as any that refits."""
        normal, solution = self.normal, self.solution
        if normal is None or normal.in_mean[solution.on_bounds].any() or solution.binding:
            return False
        return self.method is not None or self.is_robust or not normal.in_spread.any()

    @property
    def is_corrected(self) -> bool:
        """Whether anything differs from the theory of large samples."""
        return self.degrees is not INFINITE


def calibration_of(
    problem: Problem, solution: Solution, n_params: int, cov_kind: str, own: Covariance | None
) -> Calibration:
    own = own or Covariance(solution.cov_factor)
    is_usable = np.isfinite(solution.loglik) and not solution.jumping.size
    normal = normal_response(problem, solution.point) if is_usable else None
    plain = Calibration(solution, own, normal, is_robust=cov_kind not in MODEL_BASED)
    if normal is None or plain.is_robust or not normal.in_spread.any():
        return plain
    is_separable = normal.is_separable and not _are_tied(problem, solution, normal)
    # A bound may hold the spread, which is then no estimate from the residuals.
    is_held = problem.box.touching(solution.point)[normal.in_spread].all()
    count = _observations(problem)
    df = count - n_params + int((normal.in_spread & ~normal.in_mean).sum())
    if is_separable and normal.log_scale is not None:
        if is_held or df <= 0:
            return plain
        scale = residual_scale(problem, solution, normal, count, df)
        return Calibration(*scale.unbiased(solution, own), normal, scale)
    if is_separable and normal.in_mean.any():
        try:
            with suppress(ModelError):
                if (reml := reml_of(problem, solution, normal)) is not None:
                    return Calibration(reml.solution, reml.covariance, normal, reml)
        except SearchFailed:
            warn(_NO_REML)
    if problem.latents.names or problem.options.reml or is_held or not 0 < df < count:
        return plain
    # No likelihood of the spread alone is to be had, so the residuals' count stands in for one.
    inflated = own._replace(cov_factor=own.cov_factor * np.sqrt(count / df), degrees=Constant(df))
    return Calibration(solution, inflated, normal)


def _observations(problem: Problem) -> float:
    weights = problem.options.weights
    return float(problem.nobs or 0) if weights is None else float(weights.sum())


def _are_tied(problem: Problem, solution: Solution, normal: NormalResponse) -> bool:
    """Whether a constraint links the mean to the spread."""
    used: Mask = problem.conditions.slopes(solution.point) != 0
    return bool((used[:, normal.in_mean].any(axis=1) & used[:, normal.in_spread].any(axis=1)).any())
