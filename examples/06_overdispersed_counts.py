"""Do people see a doctor less often when they pay more of the bill?

The counts vary far more than a Poisson's. Its coefficients are still consistent if the mean is
right, which makes them a quasi-MLE, but its standard errors are too small. The sandwich mends them.

Data: 20,190 person-years of the RAND Health Insurance Experiment, collected by the RAND
Corporation, as in Cameron and Trivedi (2005), Microeconometrics. Public domain, as bundled with
statsmodels. This extract has no person identifier, or the errors should be clustered by it.
"""

import pandas as pd
import pymc as pm
from statsmodels.datasets import randhie

import ppmle

data = randhie.load_pandas().data
names = {
    "lncoins": "log_coinsurance",
    "idp": "deductible",
    "physlm": "limited",
    "disea": "diseases",
}
X = data[list(names)].rename(columns=names).assign(intercept=1.0)
visits = data["mdvis"]


def regression(family):
    with pm.Model(coords={"term": X.columns}) as model:
        beta = pm.Normal("beta", 0, 1, dims="term")
        mu = pm.math.exp(X.to_numpy() @ beta)
        if family == "poisson":
            pm.Poisson("visits", mu=mu, observed=visits)
        else:
            pm.NegativeBinomial("visits", mu=mu, alpha=pm.Exponential("alpha", 1), observed=visits)
    return model


poisson = ppmle.fit(regression("poisson"))
mean = ppmle.fitted(poisson)["visits"].values
dispersion = ((visits - mean) ** 2 / mean).mean()
print(f"The variance is {dispersion:.1f} times the mean, where a Poisson's equals it.\n")
ppmle.plot_residuals(poisson).savefig("poisson_residuals.png")

# The same estimates, with errors that do not rest on the Poisson's variance.
robust = poisson.with_cov("sandwich")
print(robust, end="\n\n")

# The other remedy is a model of the extra variance.
negative_binomial = ppmle.fit(regression("negative binomial"))
errors = pd.DataFrame(
    {
        "poisson": poisson.se["beta"].to_series(),
        "sandwich": robust.se["beta"].to_series(),
        "negative binomial": negative_binomial.se["beta"].to_series(),
    }
)
print("Standard errors:", errors.round(4), sep="\n", end="\n\n")

# The Poisson is the negative binomial at alpha = inf, an edge that the test finds by itself.
print(ppmle.lr_test(negative_binomial, poisson))
