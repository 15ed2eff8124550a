"""How much of the Nile's change from year to year lasts, and how much is noise?

Two models answer: a moving average for the changes, and a state-space model in which a hidden level
drifts and is seen with noise. They are the same model in two forms, so each checks the other.

Data: the annual flow at Aswan from 1871 to 1970, in 10⁸ m³, as in Cobb (1978), Biometrika 65,
243-251. Public domain, as bundled with statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from statsmodels.datasets import nile

import ppmle

river = nile.load_pandas().data
year, flow = river["year"].astype(int), river["volume"].to_numpy()

# MA(1): change[t] = shock[t] + theta * shock[t - 1]. Only neighbours are correlated, so the exact
# likelihood is a multivariate normal with a band for its covariance.
change = np.diff(flow)
n = len(change)

with pm.Model() as moving_average_model:
    theta = pm.Uniform("theta", -1, 1)
    sigma = pm.HalfNormal("sigma", 200)
    band = (1 + theta**2) * np.eye(n) + theta * (np.eye(n, k=1) + np.eye(n, k=-1))
    pm.MvNormal("change", mu=np.zeros(n), cov=sigma**2 * band, observed=change)

moving_average = ppmle.fit(moving_average_model)
print(moving_average, end="\n\n")

# The local level model. The level is latent, and integrating it out gives the likelihood of the
# Kalman filter. The first level's prior is part of that likelihood, so it is left flat.
with pm.Model(coords={"year": year}) as local_level_model:
    drift = pm.HalfNormal("drift", 100)
    noise = pm.HalfNormal("noise", 200)
    level = pm.GaussianRandomWalk("level", sigma=drift, init_dist=pm.Flat.dist(), dims="year")
    pm.Normal("flow", mu=level, sigma=noise, observed=flow, dims="year")

local_level = ppmle.fit(local_level_model)
print(local_level, end="\n\n")

# The log-likelihoods are equal. The moving average also implies both standard deviations, and the
# delta method gives their errors.
implied = ppmle.summary(
    moving_average,
    {
        "drift": lambda theta, sigma: sigma * (1 + theta),
        "noise": lambda theta, sigma: sigma * np.sqrt(-theta),
    },
)
print("From the moving average:", implied[["mle", "se"]], sep="\n")

# The conditional modes are the smoothed level.
smoothed, se = local_level.latent["level"], local_level.latent_se["level"]
figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.plot(year, flow, ".", color="grey", label="flow")
ax.plot(year, smoothed, label="level")
ax.fill_between(year, smoothed - 1.96 * se, smoothed + 1.96 * se, alpha=0.2, label="95% interval")
ax.set(xlabel="year", ylabel="flow (10⁸ m³)")
ax.legend()
figure.savefig("nile.png")
