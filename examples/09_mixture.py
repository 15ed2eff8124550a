"""A catch of fish holds three year classes. How long is a typical fish of each?

A mixture's likelihood has several maxima, and a search ends on the one nearest its start. So
ppmle tries several starts, and `fit.maxima` lists where they ended.

Data: lengths in centimetres that this script simulates.
"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import ppmle

rng = np.random.default_rng(9)
age = rng.choice(3, size=400, p=[0.6, 0.28, 0.12])
length = rng.normal(np.array([14.0, 26.0, 34.0])[age], np.array([2.5, 2.2, 2.0])[age])

with pm.Model(coords={"year_class": [1, 2, 3]}) as model:
    share = pm.Dirichlet("share", np.ones(3), dims="year_class")
    # In order, so that the first class is the youngest whichever start wins.
    mean = pm.Normal(
        "mean",
        20,
        10,
        dims="year_class",
        transform=pm.distributions.transforms.ordered,
        initval=[10, 15, 20],
    )
    sd = pm.HalfNormal("sd", 5, dims="year_class")
    pm.NormalMixture("length", w=share, mu=mean, sigma=sd, observed=length)

fit = ppmle.fit(model)
print(fit, end="\n\n")
print(fit.maxima.round(2).to_string(), end="\n\n")

# One search from a poor start splits the youngest class, and merges the other two.
poor = {"mean": [12, 16, 29], "sd": [2, 2, 4]}
single = ppmle.fit(model, starts=1, initvals=poor)
print(f"A single search stops at {single.loglik:.2f}, where the best is {fit.loglik:.2f}.")

figure, ax = plt.subplots(layout="constrained")
ax.hist(length, bins=40, density=True, color="lightgrey")
x = np.linspace(length.min() - 2, length.max() + 2, 300)
for label, found, style in [("best maximum", fit, "-"), ("local maximum", single, "--")]:
    w, mu, sigma = (found.estimate[name].values for name in ["share", "mean", "sd"])
    ax.plot(x, stats.norm.pdf(x[:, None], mu, sigma) @ w, style, label=label)
ax.set(xlabel="length (cm)", ylabel="density")
ax.legend()
figure.savefig("mixture.png")
