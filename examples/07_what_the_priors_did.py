"""How much of a household's income goes on food, and how much of the answer is the priors'?

Normal(0, 10) is a habit for an intercept. Here the intercept is in francs, and the habit is a
strong opinion. The comparison with the maximum likelihood fit finds the prior that is to blame.

Data: Ernst Engel's budgets of 235 Belgian working-class households (1857), as in Koenker and
Bassett (1982), Econometrica 50, 43-61. Public domain, as bundled with statsmodels.
"""

import pymc as pm
from statsmodels.datasets import engel

import ppmle

budgets = engel.load_pandas().data

with pm.Model() as model:
    intercept = pm.Normal("intercept", 0, 10)
    slope = pm.Normal("slope", 0, 10)
    sigma = pm.HalfNormal("sigma", 200)
    mu = intercept + slope * budgets["income"].to_numpy()
    pm.Normal("food", mu=mu, sigma=sigma, observed=budgets["foodexp"])

    fit = ppmle.fit()

comparison = ppmle.compare_posterior(fit, random_seed=1)
print(comparison, end="\n\n")

# The slope's own prior is harmless. It moves because the intercept's prior tilts the whole line.
print("How far each prior (a column) moves each estimate, in standard deviations:")
print(comparison.attribution.round(2))

ppmle.plot_overlay(comparison).savefig("priors_overlay.png")
ppmle.report(fit, comparison, path="priors_report.html", title="Engel's food budgets")
