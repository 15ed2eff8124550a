"""A player sinks 6 of 9 shots. Which chance of a basket makes that most likely?

The answer is found three ways: on a grid, from the score and its slope, and by `ppmle.fit`.

Data: nine shots, made up.
"""

import numpy as np
import pymc as pm

import ppmle

shots = [1, 1, 0, 1, 0, 1, 1, 0, 1]

with pm.Model() as model:
    p = pm.Uniform("p", 0, 1)
    pm.Bernoulli("basket", p=p, observed=shots)

# 1. By trying values. The likelihood is the probability of these shots: p⁶ (1 - p)³.
grid = np.linspace(0.1, 0.9, 9)
likelihood = [ppmle.likelihood_at(model, {"p": value}).likelihood for value in grid]
for value, height in zip(grid, likelihood, strict=True):
    print(f"p = {value:.1f}  {height:.6f}  {'#' * round(height * 10_000)}")

# 2. By calculus. The score, 6/p - 3/(1 - p), is the slope of the log-likelihood, and is zero at
# p = 2/3. The second derivative is negative there, so that is a maximum. Its size is the
# information: the sharper the peak, the smaller the standard error.
peak = ppmle.likelihood_at(model, {"p": 2 / 3})
score, information = peak.score["p"], peak.information.loc["p", "p"]
print(f"\nAt p = 2/3 the score is {score:z.6f} and the second derivative {-information:.1f}.")
print(f"The standard error is 1 / sqrt({information:.1f}) = {information**-0.5:.4f}.\n")

# 3. Numerically, which also works where no formula does.
fit = ppmle.fit(model)
print(fit)

# With nine shots the log-likelihood is no parabola, so read the interval from the curve itself.
interval = ppmle.confint(fit, ci_kind="profile")["p"].values
print(f"\n95% profile interval: {interval[0]:.3f} to {interval[1]:.3f}")
ppmle.plot_likelihood(fit, "p").savefig("basketball.png")
