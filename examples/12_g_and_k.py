"""Can a distribution be fitted when its density has no formula?

The g-and-k distribution is defined by its quantile function: a is its median, b its scale, g its
skewness and k the weight of its tails. Its density needs a root search for every value. `Density`
takes that as a black box in plain Python, and the derivatives are found numerically.

Data: 500 values that this script simulates.
"""

import numpy as np
import pymc as pm
from scipy import stats
from scipy.optimize.elementwise import find_root

import ppmle


def quantile(z, a, b, g, k):
    """The value whose normal score is z."""
    return a + b * (1 + 0.8 * np.tanh(g * z / 2)) * z * (1 + z**2) ** k


def slope(z, b, g, k):
    """The derivative of `quantile` in z."""
    skew = np.tanh(g * z / 2)
    growth = (1 + 0.8 * skew) * (1 + (2 * k + 1) * z**2) / (1 + z**2)
    return b * (1 + z**2) ** k * (growth + 0.4 * g * z * (1 - skew**2))


def normal_score(x, a, b, g, k):
    return find_root(lambda z, x: quantile(z, a, b, g, k) - x, (-40, 40), args=(x,)).x


def logpdf(x, a, b, g, k):
    z = normal_score(x, a, b, g, k)
    return stats.norm.logpdf(z) - np.log(slope(z, b, g, k))


def cdf(x, a, b, g, k):
    return stats.norm.cdf(normal_score(x, a, b, g, k))


truth = {"a": 3.0, "b": 1.0, "g": 2.0, "k": 0.5}
data = quantile(np.random.default_rng(12).normal(size=500), **truth)

# Outside these bounds the quantile function need not rise, and there would be no density.
g_and_k = ppmle.Density(
    logpdf=logpdf, cdf=cdf, bounds={"b": (0, None), "k": (0, None)}, name="g-and-k"
)

ranking = ppmle.rank_distributions([g_and_k, pm.LogNormal, pm.Gamma], data)
print(ranking, end="\n\n")
ranking.plot().savefig("g_and_k.png")

fit = ranking.best
print(fit, end="\n\n")
print(ppmle.lr_test(fit, truth))
