"""Does a strike's chance of ending depend on how long it has lasted?

If not, durations are exponential. A Weibull with shape 1 is an exponential, so the likelihood
ratio, Wald and score tests can each ask whether the shape is 1.

Data: 62 strikes in US manufacturing, from the Bureau of Labor Statistics by way of Kennan (1985),
Journal of Econometrics 28, 5-28. Public domain, as bundled with statsmodels.
"""

import pymc as pm
from statsmodels.datasets import strikes

import ppmle

data = strikes.load_pandas().data

# A first look takes one line.
ranking = ppmle.rank_distributions([pm.Exponential, pm.Weibull], data["duration"])
print(ranking, end="\n\n")
ranking.plot().savefig("strike_distributions.png")

# Then let the typical duration depend on the economy: iprod is unexpected industrial production.
with pm.Model() as model:
    intercept = pm.Normal("intercept", 0, 10)
    production = pm.Normal("production", 0, 10)
    shape = pm.HalfNormal("shape", 2)
    scale = pm.math.exp(intercept + production * data["iprod"].to_numpy())
    pm.Weibull("duration", alpha=shape, beta=scale, observed=data["duration"])

weibull = ppmle.fit(model)
print(weibull, end="\n\n")

# Wald looks from the estimate, the score test from the hypothesis, and the ratio compares the two.
exponential = {"shape": 1}
ratio = ppmle.lr_test(weibull, exponential)
wald = ppmle.wald_test(weibull, exponential)
score = ppmle.score_test(weibull, exponential)
print(ratio, wald, score, sep="\n", end="\n\n")

# None rejects the exponential, and AIC prefers it. Production does matter.
simpler = ppmle.fit(model, fixed=exponential)
choice = ppmle.compare_models({"exponential": simpler, "weibull": weibull})
print(choice[["loglik", "n_params", "aic", "weight"]], end="\n\n")
print(ppmle.lr_test(simpler, {"production": 0}))
ppmle.plot_tests(simpler, {"production": 0}).savefig("strike_tests.png")
