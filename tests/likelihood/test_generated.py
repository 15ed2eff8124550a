"""Generated models: our value is PyMC's, and our derivatives are its differences, on every path.

``PPMLE_SEEDS=2000 pytest tests/likelihood/test_generated.py`` runs it for longer.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from ppmle.likelihood import terms
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.rowwise import row_kernel
from ppmle.model.data import validation
from ppmle.model.reader import read_model
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options
from tests.likelihood.generated import N_GROUPS, generate

N_SEEDS = int(os.environ.get("PPMLE_SEEDS", 32))
STEP = 1e-4


def slope(function, x, direction):
    """A fourth-order central difference."""
    far, near = (
        function(x + t * direction) - function(x - t * direction) for t in (2 * STEP, STEP)
    )
    return (8 * near - far) / (12 * STEP)


def agree(found, expected, rtol, case, path):
    size = max(np.abs(expected).max(initial=0), 1)
    assert_allclose(found, expected, rtol, rtol * size, False, f"{path}: {case.choices}")


def a_point(rng, space):
    return np.where(np.isfinite(space.box[0]), 0.4, 0) + rng.uniform(-0.3, 0.3, space.size)


def paths(graph, seed, monkeypatch):
    yield "chosen", ModelLikelihood(graph)
    yield "whole", ModelLikelihood(graph, by_rows=False)
    monkeypatch.setattr(row_kernel, "BLOCK_ROWS", 8)
    yield "rows, in blocks", ModelLikelihood(graph, by_rows=True)
    monkeypatch.setattr(terms, "_MANY_ROWS", 2)
    yield "many rows", ModelLikelihood(graph)
    if seed % 40 == 3:
        yield "compiled", ModelLikelihood(graph, by_rows=True, backend="numba")


@pytest.mark.parametrize("seed", range(N_SEEDS))
def test_the_likelihood_and_its_derivatives_are_those_of_pymc(seed, monkeypatch):
    case, rng = generate(seed), np.random.default_rng(seed)
    graph = read_model(case.model)
    validation.check_data(graph)
    space, [term] = graph.space, graph.terms
    x, basis = a_point(rng, space), rng.normal(size=(space.size, 2))

    def pymc_rows(x):
        return case.rows(space.named(x))

    rows = pymc_rows(x)
    slopes = np.column_stack([slope(pymc_rows, x, direction) for direction in basis.T])
    counts = rng.integers(0, 3, rows.size).astype(float)
    assert term.n_rows == rows.size
    for path, likelihood in paths(graph, seed, monkeypatch):
        versions = [(likelihood, np.ones(rows.size))]
        if term.is_divisible:
            agree(likelihood.pointwise(x), rows, 1e-7, case, path)
            agree(likelihood.scores(x) @ basis, slopes, 1e-6, case, path)
            versions.append((likelihood.weighted(counts), counts))
        for version, weights in versions:
            agree(version.value(x), weights @ rows, 1e-7, case, path)
            agree(version.score(x) @ basis, weights @ slopes, 1e-6, case, path)
            if not version.has_exact_information and path != "chosen":
                continue  # The same slow differences, of a score that has just been checked.
            value, score, information = version.expand(x)
            agree(value, weights @ rows, 1e-7, case, path)
            agree(score @ basis, weights @ slopes, 1e-6, case, path)
            bends = np.column_stack([slope(version.score, x, direction) for direction in basis.T])
            rtol = 1e-3 if not version.has_exact_information else 1e-6
            agree(-information @ basis, bends, rtol, case, path)
            agree(-version.expand(x, basis).information, basis.T @ bends, rtol, case, path)


@pytest.mark.parametrize("seed", range(N_SEEDS // 4))
def test_the_marginal_likelihood_is_the_integral_of_pymcs_density(seed):
    case, rng = generate(seed, with_effects=True), np.random.default_rng(seed)
    if {"Laplace", "ExGaussian", "VonMises"} & set(case.choices):
        pytest.skip("A density without second derivatives in the effects is refused.")
    problem = build_problem(case.model, Options(quadrature=61))
    space, likelihood = problem.space, problem.likelihood
    x, direction = a_point(rng, space), rng.normal(size=space.size)
    x[space.slices["tau"]] = 0.1
    values = space.named(x)

    grid = np.linspace(-9, 9, 73)
    rows = np.array([case.rows(values | {"u": np.full(N_GROUPS, 0.1 * z)}) for z in grid])
    group = np.arange(rows.shape[1] if case.is_seen is None else case.is_seen.size) % N_GROUPS
    group = group if case.is_seen is None else group[case.is_seen]
    joint = rows @ np.eye(N_GROUPS)[group] + stats.norm.logpdf(grid)[:, None]
    expected = logsumexp(joint, axis=0, b=grid[1] - grid[0]).sum()
    agree(likelihood.value(x), expected, 1e-6, case, "quadrature")
    for path, marginal in [("quadrature", likelihood), ("Laplace", likelihood.with_points(1))]:
        agree(marginal.score(x) @ direction, slope(marginal.value, x, direction), 1e-5, case, path)
