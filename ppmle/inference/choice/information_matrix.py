"""White's (1982) test of whether the squared score and the curvature agree, as they should."""

import numpy as np

from ppmle.arguments import checked_count
from ppmle.arrays import Matrix, Seed, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.scores import row_scores
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.result import HypothesisTest, Reference, bootstrapped, concluded
from ppmle.inference.resampling.replicates import ParametricResampler, map_replicates
from ppmle.likelihood.differences import STEP, derivative
from ppmle.optimize.refit import refit
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.problem.rows.weights import require_unweighted_density
from ppmle.text.wording import counted
from ppmle.workers import Workers

_KIND, _NULL = "Information matrix", "the model as specified"
# The columns have norms near 1, and the differences of the scores err by far less than this.
_REDUNDANT = 1e-6
# The most numbers that the table of moments may take in memory.
_MOST_CELLS = 2**26
_OVERSIZED = "In all but very large samples the chi-square rejects a right model far too often."
_ADVICE = "bootstrap=None gives the chi-square p-value, which is too small unless n is very large."


def information_matrix_test(
    fit: Fit,
    *,
    bootstrap: int | None = 499,
    random_seed: Seed = None,
    workers: Workers = None,
    progressbar: bool = True,
) -> HypothesisTest:
    """Test for misspecification of any kind that makes the usual standard errors wrong.

    Args:
        fit: A converged fit with a term for each observation.
        bootstrap: How many data sets to simulate for the p-value. None uses the chi-square.
        random_seed: Seeds that simulation.
        workers: Local processes or a Dask client for its refits, as in ``fit``.
        progressbar: Whether it shows its progress.

    Returns:
        The test. A small p-value says that the model is wrong.

    Raises:
        ModelError: The fit is irregular, or has too many parameters for its rows.
    """
    problem, solution = fit.require_model("The information matrix test")
    if not solution.is_regular or problem.conditions or problem.options.penalty:
        raise ModelError(
            "The information matrix test needs a converged fit with no constraints= or penalty=."
        )
    require_unweighted_density(problem.graph, "The information matrix test")
    statistic, df = _statistic(problem, solution)
    if not df:
        raise ModelError("The model fits every moment that the test compares, so there is no test.")
    if bootstrap is None:
        return concluded(_KIND, _NULL, statistic, Reference.chi2(df, _OVERSIZED))
    draws = checked_count("bootstrap", bootstrap, 19)
    try:
        resample = ParametricResampler(problem, solution.point, "The test's bootstrap", "")
    except ModelError as error:
        raise ModelError(f"{str(error).strip()} {_ADVICE}") from None

    def replicate(rng: np.random.Generator) -> float:
        found = refit((drawn := resample(rng)).objective, solution)
        return _statistic(drawn, found)[0] if found and found.is_regular else np.nan

    simulated = map_replicates(replicate, draws, random_seed, workers, progressbar)
    return bootstrapped(_KIND, _NULL, statistic, df, simulated, "had no regular maximum")


def _statistic(problem: Problem, solution: Solution) -> tuple[float, int]:
    """The explained sum of squares of ones, regressed on scores and indicators (Lancaster 1984)."""
    basis = solution.cov_factor
    scores, counts = row_scores(problem, solution.point, basis)
    width, n = basis.shape[1] * (basis.shape[1] + 3) // 2, counts.sum()
    if width >= n or width * len(scores) > _MOST_CELLS:
        raise ModelError(
            f"With {counted(basis.shape[1], 'parameter')} the test compares {width:,} moments, "
            f"which is too many for {counted(n, 'independent row')}."
        )
    indicators = _indicators(problem, solution.point, basis, scores) * np.sqrt(n)
    columns = np.hstack([scores, indicators]) * np.sqrt(counts)[:, None]
    span, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    explained = np.sqrt(counts) @ span[:, sizes > _REDUNDANT]
    return float(explained @ explained), explained.size - basis.shape[1]


def _indicators(problem: Problem, x: Vector, basis: Matrix, scores: Matrix) -> Matrix:
    """The distinct elements of each row's squared score plus its Hessian."""

    def block(k: int) -> Matrix:
        later = basis[:, k:]
        hessians = derivative(lambda y: row_scores(problem, y, later)[0], x, basis[:, k], 2 * STEP)
        return scores[:, [k]] * scores[:, k:] + hessians

    return np.hstack([block(k) for k in range(basis.shape[1])])
