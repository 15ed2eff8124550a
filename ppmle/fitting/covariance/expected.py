"""The expected information: exact where the rows can be summed or integrated, else simulated."""

import numpy as np

from ppmle.arguments import checked_count, generator
from ppmle.arrays import Matrix, Seed, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.covariance import ScoreVariance
from ppmle.model.response.quadrature import NotExact
from ppmle.problem.problem import Problem
from ppmle.problem.replication import Replicator, require_known_censoring
from ppmle.problem.rows.blocks import Block

_BATCHES = 20  # The spread among this many batches of draws gives the Monte Carlo error.


def expected_information(
    problem: Problem, x: Vector, basis: Matrix, *, draws: int = 400, random_seed: Seed = 0
) -> ScoreVariance:
    draws = checked_count("draws", draws, 2)

    def of_block(block: Block) -> ScoreVariance:
        rng = generator(random_seed)
        require_known_censoring(block.problem, "The expected information", 'Use "observed".')
        try:
            terms = block.problem.likelihood.unpenalised.expectations()
            exact = [term.information(x, basis, counts) for term, counts in terms]
        except NotExact:
            return _simulated(block.problem, x, basis, draws, rng)
        return ScoreVariance(np.sum(exact, axis=0))

    matrices, notes, *_ = zip(*problem.blocks.map(of_block), strict=True)
    return ScoreVariance(np.sum(matrices, axis=0), max(notes))


def _simulated(
    problem: Problem, x: Vector, basis: Matrix, draws: int, rng: np.random.Generator
) -> ScoreVariance:
    """The mean of the observed information, which varies far less than the squared score."""
    likelihood = problem.likelihood.unpenalised
    if likelihood.row_of_observation is not None and problem.options.weights is not None:
        raise ModelError('Weighted rows with random effects cannot be simulated. Use "observed".')

    def batch(size: int) -> Matrix:
        replicates = (likelihood.with_data(replicator.data(x, rng)) for _ in range(size))
        return np.divide(sum(r.expand(x, basis).information for r in replicates), size)

    sizes = [len(part) for part in np.array_split(np.arange(draws), min(draws, _BATCHES))]
    try:
        replicator = Replicator(problem)
        batches = np.array([batch(size) for size in sizes])
    except ModelError as error:
        raise ModelError(f"The expected information has to be simulated here. {error}") from None
    mean = np.average(batches, axis=0, weights=sizes)
    note = (
        f"Expected information from {draws:,} simulated data sets; the standard errors have a "
        f"Monte Carlo error of up to {100 * _relative_error(batches, mean, basis):.2g}%."
    )
    return ScoreVariance(mean, (note,))


def _relative_error(batches: Matrix, mean: Matrix, basis: Matrix) -> float:
    """That of the worst standard error, to first order, from the spread of the batches."""
    if not np.isfinite(mean).all():
        return np.nan
    pulled = basis[basis.any(axis=1)] @ np.linalg.pinv(mean)
    variances = np.array([((pulled @ batch) * pulled).sum(axis=1) for batch in batches])
    spread = variances.std(axis=0, ddof=1) / np.abs(variances.mean(axis=0))
    return float(spread.max() / (2 * np.sqrt(len(batches))))
