"""Forty made-up rows in seven unequal clusters, from formulas that R can repeat.

i <- 0:39; g <- rep(0:6, c(2, 3, 4, 5, 6, 8, 12))
x <- cos(1.3 * i); t <- as.numeric(g %% 3 == 0); y <- x + sin(i^2) + sin(3 * g)
"""

import numpy as np
import pymc as pm

ROW, CLUSTER = np.arange(40), np.repeat(np.arange(7), [2, 3, 4, 5, 6, 8, 12])
X = np.column_stack([np.ones(40), np.cos(1.3 * ROW), CLUSTER % 3 == 0])
Y = X[:, 1] + np.sin(ROW**2) + np.sin(3 * CLUSTER)


def regression(X=X, *, has_effects=False):
    with pm.Model() as model:
        mean = X @ pm.Flat("b", shape=X.shape[1])
        if has_effects:
            mean += pm.Normal("u", 0, pm.HalfFlat("tau"), shape=7)[CLUSTER]
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=Y)
    return model
