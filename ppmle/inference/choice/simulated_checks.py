"""Checks of a response's dispersion and of its zeros, against refits to simulated data."""

import numpy as np
import pandas as pd

from ppmle.arguments import checked_count
from ppmle.arrays import Matrix, Seed, Vector
from ppmle.errors import ModelError, warn
from ppmle.fitting.result import Fit
from ppmle.graph.analysis.dependence import depends_on
from ppmle.inference.notes import noted
from ppmle.inference.prediction.scenario import Names, Scenario
from ppmle.inference.resampling.replicates import map_replicates
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse, is_univariate
from ppmle.optimize.refit import refit
from ppmle.problem.problem import Problem
from ppmle.problem.replication import Replicator, require_known_censoring
from ppmle.problem.rows.weights import row_weights
from ppmle.text.wording import counted
from ppmle.workers import Workers

_PURPOSE = "A simulated check"
_FEWEST_DRAWS = 39  # With fewer, no two-sided p-value reaches 0.05.
_RANGE = (0.025, 0.975)
# A statistic whose replicates lie this close, for each row, is one that the fit itself matches.
_MATCHED = 1e-5


def simulated_checks(
    fit: Fit,
    of: Names = None,
    *,
    draws: int = 199,
    random_seed: Seed = 0,
    workers: Workers = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Whether a response varies as much, and is zero as often, as its model says.

    Data are simulated from the fit and fitted again, so the checks allow for all that was
    estimated. Random effects are drawn afresh, and each fit has them at its conditional modes.

    Args:
        fit: The fit.
        of: The observed variable, if there is more than one.
        draws: How many data sets to simulate.
        random_seed: Seeds the simulation.
        workers: Local processes or a Dask client for the refits, as in ``fit``.
        progressbar: Whether it shows its progress.

    Returns:
        A row ``dispersion``, for the mean squared Pearson residual, and if zero has a probability
        a row ``zeros``, for their number. Each has what was ``observed``, what the model
        ``expected``, the ``lower`` and ``upper`` end of 95% of the simulations, the ``ratio`` of
        observed to expected, and a two-sided ``p``. That is NaN for what a fit always matches.
    """
    if checked_count("draws", draws) < _FEWEST_DRAWS:
        raise ModelError(f"draws must be at least {_FEWEST_DRAWS}, not {draws}.")
    scenario = Scenario(fit, _PURPOSE)
    problem, solution = scenario.problem, fit.require_model(_PURPOSE)[1]
    name = scenario.only(of, deterministics=False)
    _require_simulable(problem)
    measure, replicator = _Statistics(problem, scenario.terms[name].name), Replicator(problem)
    pearson, zeros, fitted_zeros = measure(problem, solution.point)

    def replicate(rng: np.random.Generator) -> Vector:
        other = replicator.problem(solution.point, rng)
        found = refit(other.objective, solution)
        return np.full(3, np.nan) if found is None else measure(other, found.point)

    drawn = np.array(map_replicates(replicate, draws, random_seed, workers, progressbar))
    drawn = drawn[np.isfinite(drawn).all(axis=1)]
    if lost := draws - len(drawn):
        warn(f"{counted(lost, 'refit')} of {draws} failed, and were left out.")
    if not len(drawn):
        raise ModelError("No data that were simulated from this fit could be fitted.")
    rows = {"dispersion": _row(pearson, drawn[:, 0], _MATCHED)}
    if fitted_zeros > 0:
        # What counts is the excess over the zeros that each fit expects for itself.
        simulated = fitted_zeros + drawn[:, 1] - drawn[:, 2]
        row = _row(zeros, simulated, _MATCHED * measure.size)
        rows["zeros"] = row | {
            end: np.clip(row[end], 0, measure.size) for end in ("lower", "upper")
        }
    table = pd.DataFrame(rows.values(), pd.Index(list(rows), name="check"))
    return noted(table, fit, f"From {counted(len(drawn), 'refit')} to simulated data.")


def _row(observed: float, simulated: Vector, tie: float) -> dict[str, float]:
    lower, upper = np.quantile(simulated, _RANGE)
    rarer = min((simulated >= observed - tie).sum(), (simulated <= observed + tie).sum())
    # Counting the data as one more replicate keeps the test's level.
    p = min(2 * (1 + rarer) / (1 + simulated.size), 1.0) if upper - lower > tie else np.nan
    expected = simulated.mean()
    found = {"observed": observed, "expected": expected, "lower": lower, "upper": upper}
    return found | {"ratio": observed / expected, "p": p}


def _require_simulable(problem: Problem) -> None:
    if problem.options.weights is not None or (row_weights(problem) != 1).any():
        raise ModelError(f"{_PURPOSE} cannot draw weighted rows. Repeat the rows instead.")
    if problem.latents.are_discrete:
        raise ModelError(
            f"{_PURPOSE} needs each row's distribution, which discrete latents leave open. See "
            "ppmle.residuals and ppmle.simulate."
        )
    require_known_censoring(problem, _PURPOSE, "Give every row its limit.")


class _Statistics:
    """The mean squared Pearson residual, the number of zeros, and the number that is expected."""

    def __init__(self, problem: Problem, name: str) -> None:
        graph = problem.latents.graph
        self._term = term = next(term for term in graph.terms if term.name == name)
        self._response, self.size = None, term.n_rows
        if is_univariate(term):
            self._response = UnivariateResponse(term, graph.space)
        if self._response is None or self._response.outcomes is not None:
            raise ModelError(
                f"{name} is no count or measurement in each row, so it has no dispersion of its "
                "own to check. See ppmle.plot_fitted and ppmle.information_matrix_test."
            )
        others = [other.observed for other in graph.terms if other is not term]
        self._follows_others = depends_on([term.logp], [v for v in others if v is not None])

    def __call__(self, problem: Problem, x: Vector) -> Vector:
        space, response = problem.latents.graph.space, self._response
        assert response is not None
        if self._follows_others:
            response = UnivariateResponse(self._term, space)
        rows, y = response.at(problem.latents.point(x)), np.ravel(space.data[self._term.observed])

        def moments(nodes: Matrix, weights: Matrix) -> Matrix:
            # About a likely value, so that a large mean costs the variance no digits.
            return np.stack([(weights * (nodes - rows.centre) ** k).sum(axis=0) for k in (1, 2)])

        try:
            shift, square = rows.expect_scores(moments)
        except NotExact:
            raise ModelError(f"The variance of {self._term.name} could not be found.") from None
        variance, squares = square - shift**2, (y - rows.centre - shift) ** 2
        pearson = np.divide(squares, variance, out=np.zeros(y.size), where=variance > 0)
        expected = np.exp(rows.log_mass(np.zeros(y.size)))
        return np.array([pearson.mean(), (y == 0).sum(), expected.sum()])
