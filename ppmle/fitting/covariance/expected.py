"""The expected information: exact where the rows can be summed or integrated, else simulated."""

import numpy as np

from ppmle.arrays import Matrix, Seed, Vector
from ppmle.fitting.covariance.empirical import Variance
from ppmle.fitting.problem import Problem
from ppmle.fitting.replication import Replicator


def expected_information(
    problem: Problem, x: Vector, basis: Matrix, *, draws: int = 1000, random_seed: Seed = 0
) -> Variance:
    replicator, rng = Replicator(problem), np.random.default_rng(random_seed)
    found = [replicator.problem(x, rng).likelihood.expand(x, basis)[2] for _ in range(draws)]
    return Variance(np.mean(found, axis=0), (f"Simulated from {draws} data sets.",))
