"""How does a plant's loss of ammonia depend on the way it is run?

With normal errors the maximum likelihood coefficients are those of least squares, and the estimate
of σ² divides the sum of squares by n, not by n - p.

Data: 21 days of a plant that oxidises ammonia, from Brownlee (1965), Statistical Theory and
Methodology in Science and Engineering. Public domain, as bundled with statsmodels.
"""

import numpy as np
import pymc as pm
from statsmodels.datasets import stackloss

import ppmle

plant = stackloss.load_pandas().data.rename(columns=str.lower)
X = plant[["airflow", "watertemp", "acidconc"]].assign(intercept=1.0)
y = plant["stackloss"]
n, p = X.shape

with pm.Model(coords={"term": X.columns}) as model:
    # These priors change nothing here: they say only that beta is real and sigma is positive.
    beta = pm.Normal("beta", 0, 10, dims="term")
    sigma = pm.HalfNormal("sigma", 5)
    pm.Deterministic("variance", sigma**2)
    pm.Normal("loss", mu=X.to_numpy() @ beta, sigma=sigma, observed=y)

fit = ppmle.fit(model)
print(fit)

least_squares, (rss,), *_ = np.linalg.lstsq(X, y)
print("\nMaximum likelihood:", fit.estimate["beta"].values)
print("Least squares:     ", least_squares)

# The MLE of a function is that function of the MLE, so the variance needs no fit of its own.
variance = ppmle.summary(fit, ["variance"]).loc["variance", "mle"]
print(f"\nMLE of the variance: {variance:.4f}")
print(f"RSS / n:             {rss / n:.4f}")
print(f"RSS / (n - p):       {rss / (n - p):.4f}, which is unbiased")

# For the same reason the standard errors are smaller than those of least squares, by
# sqrt((n - p) / n). REML allows for the p coefficients, and gives the textbook's figures.
restricted = ppmle.fit(model, reml=True)
print(f"REML:                {float(restricted.estimate['sigma']) ** 2:.4f}")

ppmle.plot_residuals(fit).savefig("regression_residuals.png")
