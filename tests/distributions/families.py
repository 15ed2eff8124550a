"""The families that PyMC and SciPy share: SciPy's twin, a member of it, and what it must fix."""

from scipy import stats

AT_ZERO = {"floc": 0}
STANDARD = {"floc": 0, "fscale": 1}
CONTINUOUS = {
    "AsymmetricLaplace": (stats.laplace_asymmetric, (1.7, 2, 3), {}),
    "Beta": (stats.beta, (2, 5), STANDARD),
    "Cauchy": (stats.cauchy, (3, 2), {}),
    "ChiSquared": (stats.chi2, (4,), STANDARD),
    "ExGaussian": (stats.exponnorm, (1.5, 4, 2), {}),
    "Exponential": (stats.expon, (0, 3), AT_ZERO),
    "Gamma": (stats.gamma, (2.5, 0, 3), AT_ZERO),
    "Gumbel": (stats.gumbel_r, (5, 2), {}),
    "HalfCauchy": (stats.halfcauchy, (0, 2), AT_ZERO),
    "HalfNormal": (stats.halfnorm, (0, 2), AT_ZERO),
    "InverseGamma": (stats.invgamma, (3, 0, 2), AT_ZERO),
    "Laplace": (stats.laplace, (1, 2), {}),
    "LogNormal": (stats.lognorm, (0.7, 0, 3), AT_ZERO),
    "Logistic": (stats.logistic, (4, 2), {}),
    "Moyal": (stats.moyal, (4, 2), {}),
    "Normal": (stats.norm, (10, 2), {}),
    "Pareto": (stats.pareto, (2.5, 0, 3), AT_ZERO),
    "Rice": (stats.rice, (2, 0, 1.5), AT_ZERO),
    "SkewNormal": (stats.skewnorm, (3, 1, 2), {}),
    "SkewStudentT": (stats.jf_skew_t, (4, 2, 1, 2), {}),
    "StudentT": (stats.t, (4, 1, 2), {}),
    "Triangular": (stats.triang, (0.3, 1, 4), {}),
    "Uniform": (stats.uniform, (2, 3), {}),
    "VonMises": (stats.vonmises, (3,), {"fscale": 1}),
    "Wald": (stats.invgauss, (0.6, 0, 4), AT_ZERO),
    "Weibull": (stats.weibull_min, (1.7, 0, 3), AT_ZERO),
}
BOUNDED = ("Beta", "VonMises")
