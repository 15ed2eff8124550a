"""A meta-analysis of nine trials, and a referee's three questions about its priors.

1. Did the priors matter?
2. What happens under three other priors?
3. How sceptical must one be to overturn the result?

The log odds ratios and their standard errors are made up.
"""

import numpy as np
import pymc as pm

import ppmle

log_odds_ratios = np.array([-0.81, -0.12, -1.02, 0.21, -0.65, -0.27, -1.20, -0.46, 0.24])
errors = np.array([0.31, 0.14, 0.42, 0.27, 0.22, 0.18, 0.48, 0.25, 0.38])

with pm.Model(coords={"trial": list("ABCDEFGHI")}) as model:
    mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 0.5)
    theta = pm.Normal("theta", mu, tau, dims="trial")
    pm.Normal("y", theta, errors, observed=log_odds_ratios, dims="trial")
    pm.Deterministic("odds_ratio", pm.math.exp(mu))

fit = ppmle.fit(model)

comparison = ppmle.compare_posterior(fit, random_seed=1)
print("1.", comparison.verdict, end="\n\n")

choices = {
    "ours": {},
    "homogeneous": {"tau": pm.HalfNormal.dist(0.05)},
    "heterogeneous": {"tau": pm.LogNormal.dist(np.log(0.6), 0.3)},
    "sceptical": {"mu": pm.Normal.dist(0, 0.1)},
}
several = ppmle.compare_posterior(fit, choices, var_names=["odds_ratio", "tau"], random_seed=1)
print("2.", several, end="\n\n")

scales = np.geomspace(0.05, 2, 12)
sweep = ppmle.prior_sweep(
    comparison, "mu", lambda s: pm.Normal.dist(0, s), scales, var_name="odds_ratio", random_seed=1
)
print("3.", sweep.verdict)

ppmle.plot_sweep(sweep).savefig("meta_analysis_sweep.png")
ppmle.report(several, path="meta_analysis_report.html", title="Nine trials, under four priors")
