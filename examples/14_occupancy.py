"""Frogs were heard at some of 150 ponds, on three visits to each. How many ponds have frogs?

A pond where none was heard may be empty, or its frogs may have been missed. The model has a 0 or 1
for each pond, and ppmle sums those out exactly.

Data: detections and reed cover that this script simulates.
"""

import numpy as np
import pymc as pm
from scipy.special import expit

import ppmle

rng = np.random.default_rng(13)
cover = rng.uniform(size=150)
has_frogs = rng.random(150) < expit(-1 + 3 * cover)
heard = rng.binomial(1, 0.4 * has_frogs[:, None], size=(150, 3))

with pm.Model(coords={"pond": range(150), "visit": [1, 2, 3]}) as model:
    reeds = pm.Data("cover", cover, dims="pond")
    logit = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * reeds
    occupied = pm.Bernoulli("occupied", logit_p=logit, dims="pond")
    pm.Deterministic("n_occupied", occupied.sum())
    p = pm.Uniform("p")
    pm.Bernoulli("heard", occupied[:, None] * p, observed=heard, dims=("pond", "visit"))

fit = ppmle.fit(model)
print(fit, end="\n\n")

print(f"Frogs were heard at {heard.any(axis=1).sum()} ponds, and live in {has_frogs.sum()}.")
print(ppmle.summary(fit, ["n_occupied"]).iloc[:, :4].round(1), end="\n\n")

sites = ppmle.latent_summary(fit, "occupied")
silent = sites.assign(cover=cover)[~heard.any(axis=1)]
print("The silent ponds that are most worth another visit:")
print(silent.nlargest(3, "p[1]")[["cover", "p[1]"]].round(2), end="\n\n")

new = ppmle.predict(fit, {"cover": [0.1, 0.9]}, pi_prob=None)["heard"].isel(visit=0)
print("The chance of hearing frogs on one visit to a new pond, with little and with much cover:")
print(new.to_pandas().round(2))
