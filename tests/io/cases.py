"""The fits that are kept as files, one of each kind. Changing a model here orphans its file."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pymc as pm

import ppmle

X = np.linspace(-1, 1, 12)
NOISE = np.array([3, -8, 5, 11, -6, 1, -13, 9, -2, 7, -10, 4]) / 10
Y = 2 + 1.5 * X + NOISE
GROUP = np.repeat(np.arange(4), 3)
GROUPED = NOISE + np.array([-2.0, 0.5, 3.0, 1.0])[GROUP]
COUNTS = np.array([0, 1, 0, 4, 6, 3, 1, 2, 1, 9, 12, 8])
DAYS = ["2020-03-28", "2020-03-29", "2020-03-30", "2020-03-31"]


def regression():
    with pm.Model(coords={"term": ["one", "x"]}) as model:
        beta, sigma = pm.Normal("beta", dims="term"), pm.HalfNormal("sigma")
        pm.Deterministic("variance", sigma**2)
        pm.Deterministic("ends", beta[0] + beta[1] * np.array([-1.0, 1.0]))
        pm.Normal("y", beta[0] + beta[1] * pm.Data("x", X), sigma, observed=Y)
    return model


def one_way(y=GROUPED):
    with pm.Model(coords={"plot": list("abcd")}) as model:
        mu, tau, sigma = pm.Normal("mu"), pm.HalfNormal("tau"), pm.HalfNormal("sigma")
        effect = pm.Deterministic("effect", tau * pm.Normal("z", dims="plot"), dims="plot")
        pm.Deterministic("share", tau**2 / (tau**2 + sigma**2))
        pm.Normal("y", mu + effect[GROUP], sigma, observed=y)
    return model


def grouped_counts():
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=4)
        pm.Poisson("y", pm.math.exp(u[GROUP]), observed=COUNTS)
    return model


def separated():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Deterministic("odds_ratio", pm.math.exp(b))
        y = [0, 1, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1]
        pm.Bernoulli("y", logit_p=a + b * (np.arange(12) >= 8), observed=y)
    return model


def shares(counts=(5, 9, 3, 7)):
    with pm.Model(coords={"kind": list("wxyz")}) as model:
        p = pm.Dirichlet("p", np.ones(4), dims="kind")
        pm.Deterministic("ratio", p[0] / p[1])
        pm.Multinomial("y", sum(counts), p, observed=counts)
    return model


def ordinal(y=(0, 1, 0, 2, 0, 1, 1, 3, 2, 3, 1, 3)):
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", [-1, 0, 1], 5, transform=ordered)
        pm.Deterministic("span", cuts[2] - cuts[0])
        pm.OrderedLogistic("y", pm.Normal("b") * X, cuts, observed=y, compute_p=False)
    return model


def covariance():
    with pm.Model() as model:
        chol, *_ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", shape=2), chol=chol, observed=np.c_[Y, GROUPED])
    return model


def collinear():
    with pm.Model() as model:
        total = pm.Deterministic("total", pm.Normal("a") + pm.Normal("b"))
        pm.Normal("y", total, pm.HalfNormal("sigma"), observed=Y)
    return model


def unidentified_shares():
    with pm.Model() as model:
        p = pm.Dirichlet("p", np.ones(3))
        pm.Binomial("y", 20, pm.Deterministic("either", p[0] + p[2]), observed=7)
    return model


def mixture():
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", shape=2)
        pm.NormalMixture("y", w, mu, 1, observed=NOISE + np.array([-4, -4, 0, 5])[GROUP])
    return model


def switchpoint():
    with pm.Model() as model:
        late = np.arange(12) >= pm.DiscreteUniform("change", 1, 11)
        rate = pm.math.switch(late, pm.Exponential("after", 1), pm.Exponential("before", 1))
        pm.Poisson("y", rate, observed=COUNTS)
    return model


def angle():
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("mu", 0, 0.01), 4, observed=np.angle(-np.exp(0.5j * NOISE)))
    return model


def dated():
    coords = {
        "day": pd.to_datetime(DAYS),
        "noon": pd.to_datetime([f"{day} 12:00" for day in DAYS[:2]]).tz_localize("Europe/Paris"),
        "lag": pd.to_timedelta(["1h", "90min"]),
    }
    with pm.Model(coords=coords) as model:
        mu, sigma = pm.Normal("mu", dims="day"), pm.HalfNormal("sigma", dims="noon")
        slope = pm.Normal("slope", dims="lag")
        pm.Deterministic("twice", 2 * mu, dims="day")
        mean = mu[GROUP] + slope[np.arange(12) % 2] * X
        pm.Normal("y", mean, sigma[GROUP // 2], observed=GROUPED)
    return model


def formula():
    import bambi

    frame = pd.DataFrame({"y": GROUPED, "x": X, "plot": np.array(list("abcd"))[GROUP]})
    return bambi.Model("y ~ x + (1 | plot)", frame)


@dataclass(frozen=True)
class Case:
    """A model, the variable to profile, its Deterministics, and the arguments of the fit."""

    model: Callable
    profiled: str
    deterministics: tuple[str, ...] = ()
    options: dict = field(default_factory=dict)
    cov: dict = field(default_factory=dict)

    def fit(self):
        fit = ppmle.fit(self.model(), progressbar=False, **self.options)
        return fit.with_cov(**self.cov) if self.cov else fit


def _regression(cov=None, **options):
    return Case(regression, "sigma", ("variance", "ends"), options, cov or {})


CASES = {
    "plain": _regression(method="l-bfgs", random_seed=7),
    "fixed": _regression(fixed={"beta": pd.Series({"x": 1.0, "one": 2.0})}),
    "bounds": _regression(bounds={"beta[x]": (None, 1), "sigma": (0.1, 10)}, likelihood=["y"]),
    "constraints": _regression(
        constraints=[ppmle.Equal({"beta[one]": 1, "beta[x]": -1}), ppmle.AtMost("sigma", 5)]
    ),
    "weighted": _regression(weights=[1, 2, 3] * 4),
    "sandwich": _regression({"kind": "sandwich", "correction": "HC3"}),
    "cluster": _regression({"kind": "cluster", "groups": pd.Series(list("aabbccddeeff"))}),
    "two_clusters": _regression({"kind": "cluster", "groups": np.arange(12) // 6}),
    "mixed": Case(one_way, "mu", ("share",)),
    "reml": Case(one_way, "tau", ("share",), {"reml": True}),
    "quadrature": Case(grouped_counts, "mu", options={"quadrature": 7}),
    "firth": Case(separated, "b", ("odds_ratio",), {"penalty": "firth"}),
    "simplex": Case(shares, "p", ("ratio",)),
    "ordered": Case(ordinal, "b", ("span",)),
    "cholesky": Case(covariance, "mu", ("L_stds", "L_corr")),
    "boundary": Case(lambda: one_way(NOISE), "tau", ("share",)),
    "no_maximum": Case(separated, "b", ("odds_ratio",)),
    "unidentified": Case(collinear, "sigma", ("total",)),
    "multistart": Case(mixture, "w", options={"starts": 8}),
    "simplex_boundary": Case(lambda: shares((5, 9, 0, 0)), "p", ("ratio",)),
    "simplex_unidentified": Case(unidentified_shares, "either", ("either",)),
    "ordered_boundary": Case(lambda: ordinal((0, 1, 0, 3, 0, 1, 1, 3, 1, 3, 1, 3)), "b", ("span",)),
    "discrete": Case(switchpoint, "after"),
    "angle": Case(angle, "mu"),
    "bambi": Case(formula, "x"),
    # The keys are labels as pandas 2 printed them.
    "dates": Case(
        dated,
        "slope",
        ("twice",),
        {
            "fixed": {"mu[2020-03-29T00:00:00.000000000]": 0.5},
            "bounds": {"slope[3600000000000 nanoseconds]": (-50, 50)},
        },
    ),
}
