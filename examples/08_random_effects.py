"""How much do firms differ in what they invest, and how hard is each question of a test?

Both models have an effect for each firm or pupil. Those are integrated out, not estimated: exactly
in the linear mixed model, and by quadrature in the item response model.

Data: 11 US firms from 1935 to 1954, from Grunfeld's thesis as restored by Kleiber and Zeileis
(2008), The Grunfeld Data at 50. Public domain, as bundled with statsmodels. The test's answers are
simulated by this script.
"""

import numpy as np
import pymc as pm
from scipy.special import expit
from statsmodels.datasets import grunfeld

import ppmle

# A linear mixed model, with an intercept for each firm.
panel = grunfeld.load_pandas().data
firm, firms = panel["firm"].factorize()
terms = ["value", "capital"]

with pm.Model(coords={"firm": firms, "term": terms}) as mixed_model:
    intercept = pm.Normal("intercept", 0, 100)
    beta = pm.Normal("beta", 0, 1, dims="term")
    firm_sd = pm.HalfNormal("firm_sd", 100)
    effect = pm.Normal("effect", 0, firm_sd, dims="firm")
    sigma = pm.HalfNormal("sigma", 100)
    mu = intercept + panel[terms].to_numpy() @ beta + effect[firm]
    pm.Normal("invest", mu=mu, sigma=sigma, observed=panel["invest"])

mixed = ppmle.fit(mixed_model)
print(mixed, end="\n\n")
print(ppmle.latent_summary(mixed).round(1), end="\n\n")

# Zero is the edge of a standard deviation's range, and the test allows for that.
print(ppmle.lr_test(mixed, {"firm_sd": 0}), end="\n\n")
ppmle.plot_shrinkage(mixed).savefig("firm_effects.png")

# A two-parameter item response model: 500 pupils answer 6 questions.
rng = np.random.default_rng(8)
true_difficulty = np.array([-1.5, -0.8, -0.2, 0.3, 0.9, 1.4])
true_discrimination = np.array([1.0, 1.6, 0.8, 2.0, 1.2, 1.5])
true_ability = rng.normal(size=(500, 1))
answers = rng.binomial(1, expit(true_discrimination * (true_ability - true_difficulty)))

with pm.Model(coords={"pupil": range(500), "item": list("ABCDEF")}) as item_model:
    ability = pm.Normal("ability", 0, 1, dims="pupil")
    difficulty = pm.Normal("difficulty", 0, 2, dims="item")
    discrimination = pm.LogNormal("discrimination", 0, 0.5, dims="item")
    log_odds = discrimination * (ability[:, None] - difficulty)
    pm.Bernoulli("correct", logit_p=log_odds, observed=answers, dims=("pupil", "item"))

# Six answers say little about a pupil, so the Laplace approximation is poor. The fit checks it,
# changes to quadrature, and says so.
items = ppmle.fit(item_model)
print(items)
ppmle.plot_forest(items).savefig("items.png")
