"""Many points at once give what one point at a time does."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg

from ppmle.graph.evaluation.program import evaluate
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options

rng = np.random.default_rng(0)
GROUP, OTHER, X = np.repeat(np.arange(8), 5), np.tile(np.arange(5), 8), rng.normal(size=40)
COUNTS = rng.poisson(np.exp(rng.normal(size=8))[GROUP])


def effects(name, size):
    return pm.Normal(name, 0, pm.HalfNormal(f"{name}_sd"), shape=size)


def slopes():
    factor, _, _ = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=pm.HalfNormal.dist())
    own = factor @ pm.Normal("z", shape=(2, 8))
    return own[0, GROUP] + own[1, GROUP] * X


@pytest.mark.parametrize(
    ("predictor", "quadrature"),
    [
        (lambda: pm.Normal("b") * X, None),
        (lambda: effects("u", 8)[GROUP], 1),
        (lambda: effects("u", 8)[GROUP] * (X > -1), 7),
        (lambda: effects("u", 8)[GROUP] + effects("v", 5)[OTHER], 1),
        (slopes, 3),
    ],
)
def test_a_batch_agrees_with_single_points(predictor, quadrature):
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("a") + predictor())
        pm.NegativeBinomial("y", mu=mean, alpha=pm.HalfNormal("alpha"), observed=COUNTS)
    problem = build_problem(model, Options(quadrature=quadrature))
    points = problem.box.constrain(np.random.default_rng(1).normal(size=(12, problem.space.size)))
    wanted = [problem.likelihood.value(x) for x in points]
    assert list(problem.latents.batched(problem.box.centre)(points)) == pytest.approx(
        wanted, abs=2e-3
    )


def test_the_latents_of_a_walk_are_drawn_with_their_exact_covariance():
    y = np.random.default_rng(0).normal(size=400).cumsum()
    with pm.Model() as model:
        walk = pm.GaussianRandomWalk(
            "w", 0, pm.HalfNormal("step"), init_dist=pm.Normal.dist(), shape=400
        )
        pm.Normal("y", walk, 1, observed=y)
    latents = build_problem(model).latents
    points = latents.draws(np.ones((300, 1)), np.random.default_rng(0))
    drawn = np.array([latents.graph.space.named(x)["w"] for x in points])
    steps = np.eye(400) - np.eye(400, k=-1)
    precision = steps.T @ steps + np.eye(400)
    white = (drawn - np.linalg.solve(precision, y)) @ np.linalg.cholesky(precision)
    assert [white.mean(), white.std()] == pytest.approx([0, 1], abs=0.012)
    assert np.mean(white[:, 1:] * white[:, :-1]) == pytest.approx(0, abs=0.012)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("columns", [(), (2,)])
def test_a_stack_of_triangular_systems_is_solved_as_scipy_solves_each(lower, columns):
    matrices, right = rng.normal(size=(9, 3, 3)), rng.normal(size=(9, 3, *columns))
    solved = pt.linalg.solve_triangular(matrices, right, lower=lower, b_ndim=1 + len(columns))
    wanted = [
        linalg.solve_triangular(*pair, lower=lower) for pair in zip(matrices, right, strict=True)
    ]
    assert evaluate([solved], {})[0] == pytest.approx(np.array(wanted))
