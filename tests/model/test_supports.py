"""Generated priors: the support that we read is where PyMC's log density is finite.

``PPMLE_SEEDS=2000 pytest tests/model/test_supports.py`` runs it for longer.
"""

import os
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import graph_replace

from ppmle.model.reader import read_model

N_SEEDS = int(os.environ.get("PPMLE_SEEDS", 40))


def shifted_gamma(x, start, scale):
    return pt.switch(x > start, 2 * pt.log(x - start) - (x - start) / scale, -np.inf)


# Each takes a lower end a, an upper end b, and a positive scale s.
CONTINUOUS = [
    lambda a, b, s: (pm.Normal, {"mu": a, "sigma": s}),
    lambda a, b, s: (pm.Uniform, {"lower": a, "upper": b}),
    lambda a, b, s: (pm.Triangular, {"lower": a, "c": (a + b) / 2, "upper": b}),
    lambda a, b, s: (pm.TruncatedNormal, {"mu": a, "sigma": s, "lower": a}),
    lambda a, b, s: (pm.TruncatedNormal, {"mu": a, "sigma": s, "upper": b}),
    lambda a, b, s: (pm.Pareto, {"alpha": s, "m": b - a}),
    lambda a, b, s: (pm.Wald, {"mu": s, "lam": 1, "alpha": b - a}),
    lambda a, b, s: (pm.Beta, {"alpha": s, "beta": 2}),
    lambda a, b, s: (pm.Kumaraswamy, {"a": s, "b": 2}),
    lambda a, b, s: (pm.LogitNormal, {"mu": a / 9, "sigma": s}),
    lambda a, b, s: (pm.LogNormal, {"mu": a / 9, "sigma": s}),
    lambda a, b, s: (pm.Exponential, {"lam": s}),
    lambda a, b, s: (pm.Gamma, {"alpha": 3, "beta": s}),
    lambda a, b, s: (pm.InverseGamma, {"alpha": 3, "beta": s}),
    lambda a, b, s: (pm.ChiSquared, {"nu": s}),
    lambda a, b, s: (pm.Weibull, {"alpha": 2, "beta": s}),
    lambda a, b, s: (pm.HalfNormal, {"sigma": s}),
    lambda a, b, s: (pm.HalfCauchy, {"beta": s}),
    lambda a, b, s: (pm.HalfStudentT, {"nu": 3, "sigma": s}),
    lambda a, b, s: (pm.Rice, {"nu": 1, "sigma": s}),
    lambda a, b, s: (pm.StudentT, {"nu": 3, "mu": a, "sigma": s}),
    lambda a, b, s: (pm.Logistic, {"mu": a, "s": s}),
    lambda a, b, s: (pm.Gumbel, {"mu": a, "beta": 1 + s}),
    lambda a, b, s: (pm.Laplace, {"mu": a, "b": s}),
    lambda a, b, s: (pm.HurdleGamma, {"psi": 0.5, "alpha": 2, "beta": s}),
]
DISCRETE = [
    lambda a, b, s: (pm.DiscreteUniform, {"lower": np.floor(a), "upper": np.ceil(b)}),
    lambda a, b, s: (pm.Bernoulli, {"p": s / (1 + s)}),
    lambda a, b, s: (pm.Binomial, {"n": 7, "p": s / (1 + s)}),
    lambda a, b, s: (pm.BetaBinomial, {"n": 5, "alpha": s, "beta": 2}),
    lambda a, b, s: (pm.Categorical, {"p": [0.2, 0.3, 0.5]}),
    lambda a, b, s: (pm.Poisson, {"mu": s}),
    lambda a, b, s: (pm.NegativeBinomial, {"mu": s, "alpha": 2}),
    lambda a, b, s: (pm.Geometric, {"p": s / (1 + s)}),
    lambda a, b, s: (pm.DiscreteWeibull, {"q": 0.9, "beta": s / (1 + s)}),
    lambda a, b, s: (pm.HyperGeometric, {"N": 10, "k": 7, "n": 5}),
    lambda a, b, s: (pm.ZeroInflatedBinomial, {"psi": 0.5, "n": 4, "p": s / (1 + s)}),
    lambda a, b, s: (pm.HurdlePoisson, {"psi": 0.5, "mu": s}),
    lambda a, b, s: (pm.OrderedLogistic, {"eta": s, "cutpoints": [-1.0, 0.0, 1.0]}),
]
MAPS = [
    lambda z: z,
    lambda z: 2 + pt.exp(z),
    lambda z: -pt.exp(z),
    lambda z: 3 * pt.sigmoid(z) - 1,
    lambda z: 0.5 - 2 * z,
]


def a_prior(rng):
    """The class and the arguments of a prior that is plain, wrapped or written by hand."""
    shape = (2,) if rng.random() < 0.3 else ()
    a = rng.integers(-30, 30, shape) / 10
    b = a + rng.integers(5, 40, shape) / 10
    s = pm.HalfNormal("h") if rng.random() < 0.4 else np.float64(1.5)
    is_discrete = not shape and rng.random() < 0.3

    def base():
        choices = DISCRETE if is_discrete else CONTINUOUS
        return choices[rng.integers(len(choices))](a, b, s)

    def unnamed():
        family, arguments = base()
        return family.dist(**arguments)

    low, high = (1, 3) if is_discrete else (0.25, 4.5)
    limits = [{"lower": low}, {"upper": high}, {"lower": low, "upper": high}][rng.integers(3)]
    match rng.choice(["plain", "truncated", "censored", "mixture", "mapped", "written"]):
        case "truncated":
            return pm.Truncated, (unnamed(),), limits, shape
        case "censored":
            return pm.Censored, (unnamed(),), limits, shape
        case "mixture":
            return pm.Mixture, ([0.3, 0.7], [unnamed(), unnamed()]), {}, shape
        case "mapped" if not is_discrete:
            chosen, mapped = CONTINUOUS[rng.integers(len(CONTINUOUS))], MAPS[rng.integers(5)]

            def dist(s, size):
                family, arguments = chosen(a, b, s)
                return mapped(family.dist(**arguments, size=size))

            return pm.CustomDist, (s,), {"dist": dist}, shape
        case "written" if not is_discrete:
            return pm.CustomDist, (a, s), {"logp": shifted_gamma}, shape
    family, arguments = base()
    return family, (), arguments, shape


def finite_where(model):
    """A test of where PyMC gives each element a density, with any hyperparameter at 1."""
    prior, value = model["m"], model["m"].type()
    if "h" in model.named_vars:
        prior = graph_replace(prior, {model["h"]: pt.constant(np.float64(1))}, strict=False)
    logp = pm.logp(prior, value, warn_rvs=False)
    function = pytensor.function([value], logp, mode="FAST_COMPILE")

    def is_finite(x):
        try:
            with np.errstate(all="ignore"):
                return function(np.asarray(x, dtype=value.dtype)) > -np.inf
        except pm.logprob.utils.ParameterValueError:
            return np.zeros(np.shape(x), dtype=bool)

    return is_finite


@pytest.mark.parametrize("seed", range(N_SEEDS * 2))
def test_a_support_is_the_smallest_interval_that_holds_every_finite_density(seed):
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        try:
            family, arguments, options, shape = a_prior(np.random.default_rng(seed))
            pm.Normal("y", family("m", *arguments, **options, shape=shape).sum(), observed=0)
            is_finite = finite_where(model)
        except (NotImplementedError, ValueError, TypeError, RuntimeError):
            pytest.skip("PyMC cannot compose these, or has no density for the result.")
    space = read_model(model).space
    lower, upper = (np.reshape(end, shape) for end in space.limits)

    step = 1 if space.discrete.any() else 0.02
    grid = np.arange(-12, 12, step) + (step != 1) * 0.0031
    finite = np.array([is_finite(np.full(shape, x)) for x in grid]).reshape(len(grid), -1)
    for low, high, where in zip(lower.ravel(), upper.ravel(), finite.T, strict=True):
        if where.any():
            found = np.clip([low, high], grid[0], grid[-1])
            assert found == pytest.approx(grid[where][[0, -1]], abs=0.5 if step == 1 else step)
