"""Who expected to vote for Dole rather than Clinton in 1996?

A probit's coefficients are hard to read, so they are turned into marginal effects. In a small
subgroup one predictor then separates the voters, and Firth's penalty gives a finite estimate.

Data: 944 respondents of the 1996 American National Election Studies. Public domain, as bundled
with statsmodels.
"""

import warnings

import pymc as pm
from statsmodels.datasets import anes96

import ppmle

voters = anes96.load_pandas().data
voters = voters.assign(
    conservatism=voters["selfLR"],  # from 1 to 7
    college=(voters["educ"] >= 5).astype(float),
    democrat=(voters["PID"] <= 2).astype(float),
)


def probit(rows, terms):
    with pm.Model(coords={"term": terms, "voter": rows.index}) as model:
        # Marginal effects are found for whatever is declared as pm.Data.
        X = pm.Data("X", rows[terms], dims=("voter", "term"))
        intercept = pm.Normal("intercept", 0, 5)
        beta = pm.Normal("beta", 0, 2, dims="term")
        chance = pm.math.invprobit(intercept + X @ beta)
        pm.Bernoulli("dole", p=chance, observed=rows["vote"], dims="voter")
    return model


fit = ppmle.fit(probit(voters, ["conservatism", "age", "college", "democrat"]))
print(fit, end="\n\n")

# The change in the probability of a vote for Dole, averaged over the respondents.
effects = ppmle.marginal_effects(fit)
print(effects.round(4).to_string(), end="\n\n")
ppmle.plot_fitted(fit).savefig("probit_fitted.png")

# Among the respondents of 21 and under, no Democrat chose Dole. The lower the coefficient, the
# better it fits them, without end.
youngest = probit(voters[voters["age"] <= 21], ["democrat"])
with warnings.catch_warnings(action="ignore", category=ppmle.FitWarning):  # printed just below
    separated = ppmle.fit(youngest)
print(separated, end="\n\n")

# The data still put an upper limit on the effect.
limits = ppmle.summary(separated, ci_kind="profile")
print(limits.round(3).to_string(), end="\n\n")

# The penalty keeps it finite. With a logit link it would also remove the leading bias.
firth = ppmle.fit(youngest, penalty="firth")
print(firth)
