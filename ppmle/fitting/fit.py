"""The maximum likelihood fit of a PyMC model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pymc as pm

from ppmle.arguments import checked_count
from ppmle.arrays import Seed
from ppmle.errors import ConvergenceError, ModelError, warn
from ppmle.findings import Status
from ppmle.fitting.assembly import assemble
from ppmle.fitting.result import Fit
from ppmle.model.data.validation import check_estimate
from ppmle.optimize.objective import METHODS, Settings
from ppmle.optimize.solution import SearchFailed
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.starts import Starts
from ppmle.progress import progress
from ppmle.text.wording import choices, listing
from ppmle.workers import Workers, checked_workers

# In standard errors. Any further from the maximum, and the printed digits would be wrong.
_LOOSEST_TOLERANCE = 0.01


def fit(
    model: pm.Model | None = None,
    *,
    initvals: Mapping[Any, Any] | None = None,
    fixed: Mapping[Any, Any] | None = None,
    bounds: Mapping[Any, Any] | None = None,
    constraints: Any = None,
    likelihood: Sequence[Any] | str | None = None,
    latent: Sequence[Any] | str | None = None,
    quadrature: int | Literal["legendre"] | None = None,
    reml: bool = False,
    weights: Any = None,
    penalty: str | None = None,
    method: str = "newton",
    starts: int | None = None,
    backend: str = "auto",
    tolerance: float = Settings.tolerance,
    max_iterations: int = Settings.max_iterations,
    random_seed: Seed = None,
    workers: Workers = None,
    progressbar: bool = True,
) -> Fit:
    """Fit a PyMC model by maximum likelihood. Its priors only set the parameters' ranges.

    Args:
        model: A PyMC or Bambi model, which is left unchanged. By default, the model of the
            enclosing ``with`` block.
        initvals: Starting values on the natural scale, by name or label (``"beta[age]"``).
        fixed: Values at which to hold parameters, by name or label.
        bounds: ``(lower, upper)`` pairs that replace a prior's support; None means no bound.
        constraints: An ``Equal``, ``AtLeast`` or ``AtMost``, or a list of them.
        likelihood: The observed variables and Potentials that make up the likelihood. Needed
            if the model has a Potential beside any other term.
        latent: The random effects to integrate out. By default they are found from the model;
            ``[]`` treats every variable as fixed.
        quadrature: Points of adaptive Gauss-Hermite quadrature for each effect; 1 is the Laplace
            approximation. By default Laplace, unless quadrature shows that it is too coarse.
            ``"legendre"`` is a slower rule for single effects, which holds at any variance.
        reml: Whether to integrate out the fixed effects too, for less biased variances.
        weights: Frequency weights: how many times each observation counts.
        penalty: ``"firth"`` for Firth's bias reduction, which is finite under separation.
        method: ``"newton"``, ``"bhhh"``, ``"l-bfgs"`` or ``"nelder-mead"``. All end with
            Newton's steps and the same check of the maximum.
        starts: How many starts to search from. By default one, or more where the model or
            the search gives reason to expect several maxima.
        backend: What evaluates the likelihood: ``"auto"``, ``"numpy"`` or ``"numba"``.
        tolerance: The distance from the maximum, in standard errors, at which to stop (1e-8).
        max_iterations: The most steps in one search (1,000).
        random_seed: Seeds the extra starts. Without it they are still the same every time.
        workers: A number of local processes, or a ``dask.distributed.Client``, for the extra
            starts. The result does not depend on it.
        progressbar: Whether a fit that takes more than a moment shows its progress.

    Returns:
        The fit. Unless its status is ``converged``, a ``FitWarning`` says why.

    Raises:
        ModelError: The model, its data or an argument cannot be used.
        ConvergenceError: The search ended at a point that is no maximum.
    """
    workers = checked_workers(workers)
    settings = checked_settings(method, starts, tolerance, max_iterations)
    options = Options(
        fixed=fixed,
        bounds=bounds,
        constraints=constraints,
        likelihood=likelihood,
        latent=latent,
        quadrature=quadrature,
        reml=reml,
        weights=weights,
        penalty=penalty,
        backend=backend,
    )
    problem = replace(build_problem(model, options), settings=replace(settings, workers=workers))
    return maximised(problem, Starts(initvals, starts, random_seed), progressbar)


def maximised(problem: Problem, starts: Starts, progressbar: bool) -> Fit:
    """The fit of a problem, with one warning at the user's line unless it has converged."""
    settings = problem.settings
    with progress("Fitting", show=progressbar) as advance:
        reporting = replace(settings, on_step=lambda value: advance(f"loglik {value:.8g}"))
        try:
            solved, solution = replace(problem, settings=reporting).latents.solve(starts)
        except SearchFailed as failure:
            raise _convergence_error(problem, failure) from None
    result = assemble(replace(solved, settings=replace(settings, workers=None)), solution)
    if not problem.options.constraints:
        is_given = result.is_fixed | ~np.isfinite(result.estimates.value)
        check_estimate(solved.space, solution.point, is_given)
    if result.status is not Status.converged:
        warn(f"{result.status}: {' '.join(finding.message for finding in result.findings[:3])}")
    seed = int(starts.random_seed) if isinstance(starts.random_seed, Integral) else None
    return replace(result, random_seed=seed)


def checked_settings(
    method: str, starts: int | None, tolerance: float, max_iterations: int
) -> Settings:
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise ModelError(f"There is no method {method!r}. {choices(METHODS)}")
    checked_count("starts", 1 if starts is None else starts)
    max_iterations = checked_count("max_iterations", max_iterations)
    if not isinstance(tolerance, Real) or not 0 < tolerance <= _LOOSEST_TOLERANCE:
        raise ModelError(
            f"tolerance must be above 0 and at most {_LOOSEST_TOLERANCE}, not {tolerance!r}."
        )
    return Settings(method.lower(), float(tolerance), max_iterations)


def _convergence_error(problem: Problem, failure: SearchFailed) -> ConvergenceError:
    space = problem.space
    values = zip(space.layout.labels, space.natural(failure.point), strict=True)
    return ConvergenceError(
        f"The search found no maximum: {failure}. It stopped at "
        f"{listing(f'{label} = {value:.6g}' for label, value in values)}, with log-likelihood "
        f"{failure.loglik:.8g}. Try other initvals= (the error's last_point goes on from here), "
        "more starts= or max_iterations=, or another method=.",
        space.named(failure.point),
        failure.loglik,
    )
