"""Why use maximum likelihood? Watch the estimate of an exponential rate as the sample grows.

- Consistency: the error (`rmse`) goes to zero.
- Small-sample bias: the estimate, 1 / mean, is too high by rate / (n - 1) on average.
- Efficiency: the error comes down to the Cramér-Rao `bound`, rate / sqrt(n).
- Asymptotic normality: the histogram becomes the normal curve.

Data: waiting times that this script simulates.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import ppmle

RATE = 2.0


def waiting_times(n):
    with pm.Model() as model:
        rate = pm.HalfNormal("rate", 5)
        # The study draws its own responses, so these only say how many there are.
        pm.Exponential("wait", lam=rate, observed=np.ones(n))
    return model


studies = {
    n: ppmle.simulation_study(waiting_times(n), {"rate": RATE}, draws=1000, random_seed=1)
    for n in [5, 20, 200]
}

table = pd.DataFrame({n: study.table.loc["rate"] for n, study in studies.items()}).T
table["exact_bias"] = RATE / (table.index - 1)
columns = ["bias", "exact_bias", "rmse", "bound", "efficiency", "coverage"]
print(table[columns].rename_axis("n").round(3))

figure, axes = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
z = np.linspace(-4, 8, 241)
for ax, (n, study) in zip(axes, studies.items(), strict=True):
    errors = (study.draws["rate"] - RATE) / table.loc[n, "bound"]
    ax.hist(errors, bins=z[::8], density=True, color="lightsteelblue", label="estimates")
    ax.plot(z, stats.norm.pdf(z), color="black", label="standard normal")
    ax.set(title=f"n = {n}", xlabel="(estimate − truth) / bound")
axes[-1].legend()
figure.savefig("large_samples.png")
