"""Where has a robot been, given its noisy odometry and its ranges to three beacons?

Adding up the odometry lets errors pile up. Maximum likelihood finds the path that best agrees with
both sensors at once, and `fit.cov` gives an error ellipse for each position.

Data: a drive that this script simulates. Distances are in metres.
"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

import ppmle

STEPS, ODOMETRY_SD, RANGE_SD = 25, 0.4, 0.25  # the sensors' errors are known
beacons = np.array([[-3.0, 2.0], [11.0, 0.0], [3.0, 12.0]])

rng = np.random.default_rng(11)
angle = np.linspace(0, 1.7 * np.pi, STEPS + 1)
truth = np.column_stack([angle + 6 * np.sin(angle), 4 - 4 * np.cos(angle)])
odometry = rng.normal(np.diff(truth, axis=0), ODOMETRY_SD)
ranges = rng.normal(np.linalg.norm(truth[1:, None] - beacons, axis=-1), RANGE_SD)

with pm.Model(coords={"step": range(1, STEPS + 1), "axis": ["x", "y"]}) as model:
    position = pm.Flat("position", dims=("step", "axis"))
    path = pt.concatenate([np.zeros((1, 2)), position])  # it starts at the origin
    pm.Normal("odometry", mu=path[1:] - path[:-1], sigma=ODOMETRY_SD, observed=odometry)
    distance = pt.sqrt(((position[:, None] - beacons) ** 2).sum(axis=-1))
    pm.Normal("ranges", mu=distance, sigma=RANGE_SD, observed=ranges)

fit = ppmle.fit(model)
print(fit, end="\n\n")

estimate, dead_reckoning = fit.estimate["position"].values, odometry.cumsum(axis=0)
for name, guess in [("Odometry alone", dead_reckoning), ("Maximum likelihood", estimate)]:
    print(f"{name} is off by {np.linalg.norm(guess - truth[1:], axis=1).mean():.2f} m on average.")

figure, ax = plt.subplots(layout="constrained")
ax.plot(*truth.T, color="black", label="truth")
ax.plot(*dead_reckoning.T, "--", color="C1", label="odometry alone")
ax.plot(*estimate.T, ".", color="C0", label="estimate, with 95% ellipse")
ax.plot(*beacons.T, "^", color="C2", label="beacons")
turn = np.linspace(0, 2 * np.pi, 50)
circle = np.sqrt(stats.chi2.ppf(0.95, 2)) * np.array([np.cos(turn), np.sin(turn)])
for step, centre in enumerate(estimate, start=1):
    pair = [f"position[{step}, x]", f"position[{step}, y]"]
    ellipse = centre[:, None] + np.linalg.cholesky(fit.cov.loc[pair, pair]) @ circle
    ax.plot(*ellipse, color="C0", linewidth=0.7)
ax.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
ax.legend()
figure.savefig("robot.png")
