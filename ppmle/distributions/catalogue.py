"""PyMC's univariate distributions: their supports, parameters and starting values."""

import inspect
import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pymc as pm
from scipy import special, stats

from ppmle.distributions import starting_values as starts
from ppmle.distributions.ex_gaussian import ExactExGaussian
from ppmle.distributions.family import Family, ParameterKind, Support
from ppmle.distributions.starting_values import Moments, Start
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import Program
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.model.families import is_discrete
from ppmle.text.wording import suggestion

REALS = Support("any number")
INTEGERS = Support("whole numbers", is_discrete=True)
_POSITIVE = Support("values above 0", 0, is_open=True)
_NOT_NEGATIVE = Support("values of at least 0", 0)
_ZERO_OR_MORE = Support("values of at least 0", 0, has_mass_at_zero=True)
_FRACTIONS = Support("values strictly between 0 and 1", 0, 1, is_open=True)
_ANGLES = Support("angles in radians, from -π to π", -np.pi, np.pi)
_COUNTS = Support("whole numbers from 0", 0, is_discrete=True)
_TRIALS = Support("whole numbers from 1", 1, is_discrete=True)
_BINARY = Support("0 and 1", 0, 1, is_discrete=True)

_TRIAL_SIZE = 100  # Starts for another package's class are tried on this many quantiles.

# A parameterisation is written as names, each with its ParameterKind: "sigma+" is positive.
# A bar separates alternatives, the usual one first.
_NORMAL = "mu sigma+ | mu tau+"
_GAMMA = "alpha+ beta+ | mu+ sigma+"
_POISSON = _COUNTS, "mu+", starts.mean_only
_NEGATIVE_BINOMIAL = _COUNTS, "mu+ alpha+ | n+ p%", starts.negative_binomial


type Entry = tuple[Support, str, Callable[[Moments], Start]]


def _with_zeros(support: Support, forms: str, start: Callable[[Moments], Start]) -> Entry:
    """A hurdle or zero-inflated family has a psi, beside the parameters of its other values."""
    with_psi = " | ".join(f"psi% {form}" for form in forms.split("|"))
    return support, with_psi, lambda m: start(m.positive) | starts.share_above_zero(m)


_FAMILIES: dict[type, Entry] = {
    pm.AsymmetricLaplace: (REALS, "kappa+ mu b+ | q% mu b+", starts.asymmetric_laplace),
    pm.Beta: (_FRACTIONS, "alpha+ beta+ | mu% sigma+ | mu% nu+", starts.beta),
    pm.Cauchy: (REALS, "alpha beta+", lambda m: {"alpha": m.median, "beta": m.half_iqr}),
    pm.ChiSquared: (_POSITIVE, "nu+", lambda m: {"nu": np.exp(m.logs.mean) + 0.1}),
    pm.ExGaussian: (REALS, "mu sigma+ nu+", starts.ex_gaussian),
    pm.Exponential: (_NOT_NEGATIVE, "lam+ | scale+", starts.mean_only),
    pm.Gamma: (_POSITIVE, _GAMMA, starts.gamma),
    pm.Gumbel: (REALS, "mu beta+", starts.gumbel),
    pm.HalfCauchy: (_NOT_NEGATIVE, "beta+", lambda m: {"beta": m.positive.median}),
    pm.HalfNormal: (_NOT_NEGATIVE, "sigma+ | tau+", starts.half_normal),
    pm.HalfStudentT: (_NOT_NEGATIVE, "nu+ sigma+ | nu+ lam+", starts.half_student),
    pm.InverseGamma: (_POSITIVE, _GAMMA, starts.inverse_gamma),
    pm.Kumaraswamy: (_FRACTIONS, "a+ b+", starts.kumaraswamy),
    pm.Laplace: (REALS, "mu b+", starts.laplace),
    pm.LogNormal: (_POSITIVE, _NORMAL, starts.log_normal),
    pm.Logistic: (REALS, "mu s+", lambda m: {"mu": m.median, "s": 0.55 * m.sd}),
    pm.LogitNormal: (_FRACTIONS, _NORMAL, starts.logit_normal),
    pm.Moyal: (REALS, "mu sigma+", starts.gumbel),
    pm.Normal: (REALS, _NORMAL, starts.normal),
    pm.Pareto: (_POSITIVE, "alpha+ m+", starts.pareto),
    pm.PolyaGamma: (_POSITIVE, "h+ z+", lambda m: {"h": 4 * m.positive.mean, "z": 1.0}),
    pm.Rice: (_POSITIVE, "nu+ sigma+ | b+ sigma+", starts.rice),
    pm.SkewNormal: (REALS, "alpha mu sigma+ | alpha mu tau+", starts.skew_normal),
    pm.SkewStudentT: (REALS, "a+ b+ mu sigma+ | a+ b+ mu lam+", starts.student),
    pm.StudentT: (REALS, "nu+ mu sigma+ | nu+ mu lam+", starts.student),
    pm.Triangular: (REALS, "lower c upper", starts.triangular),
    pm.TruncatedNormal: (REALS, "mu sigma+ lower? upper?", starts.truncated_normal),
    pm.Uniform: (REALS, "lower upper", starts.uniform),
    pm.VonMises: (_ANGLES, "mu@ kappa+", starts.von_mises),
    pm.Wald: (_POSITIVE, "mu+ lam+ alpha? | mu+ phi+ alpha? | lam+ phi+ alpha?", starts.wald),
    pm.Weibull: (_POSITIVE, "alpha+ beta+", starts.weibull),
    pm.HurdleGamma: _with_zeros(_ZERO_OR_MORE, _GAMMA, starts.gamma),
    pm.HurdleLogNormal: _with_zeros(_ZERO_OR_MORE, _NORMAL, starts.log_normal),
    pm.Bernoulli: (_BINARY, "p% | logit_p", starts.even_odds),
    pm.BetaBinomial: (_COUNTS, "n# alpha+ beta+", starts.even_odds),
    pm.Binomial: (_COUNTS, "n# p% | n# logit_p", starts.even_odds),
    pm.Categorical: (_COUNTS, "p*", starts.categorical),
    pm.DiscreteUniform: (INTEGERS, "lower# upper#", lambda m: {"lower": m.low, "upper": m.high}),
    pm.DiscreteWeibull: (_COUNTS, "q% beta+", starts.discrete_weibull),
    pm.Geometric: (_TRIALS, "p%", lambda m: {"p": 1 / (m.positive.mean + 1)}),
    pm.HyperGeometric: (_COUNTS, "N# k# n#", lambda m: {}),
    pm.NegativeBinomial: _NEGATIVE_BINOMIAL,
    pm.Poisson: _POISSON,
    pm.HurdleNegativeBinomial: _with_zeros(*_NEGATIVE_BINOMIAL),
    pm.HurdlePoisson: _with_zeros(*_POISSON),
    pm.ZeroInflatedBinomial: _with_zeros(_COUNTS, "n# p%", starts.even_odds),
    pm.ZeroInflatedNegativeBinomial: _with_zeros(*_NEGATIVE_BINOMIAL),
    pm.ZeroInflatedPoisson: _with_zeros(*_POISSON),
}


def _scale(sigma: Any, precision: Any) -> Any:
    return precision**-0.5 if sigma is None else sigma


# PyMC has no distribution function for these.
_LOGCDFS: dict[type, Callable[..., Any]] = {
    pm.AsymmetricLaplace: lambda x, mu, b, kappa=None, q=None: stats.laplace_asymmetric.logcdf(
        x, np.sqrt(q / (1 - q)) if kappa is None else kappa, mu, 1 / b
    ),
    pm.HalfStudentT: lambda x, nu, sigma=None, lam=None: stats.f.logcdf(
        (np.maximum(x, 0) / _scale(sigma, lam)) ** 2, 1, nu
    ),
    pm.LogitNormal: lambda x, mu, sigma=None, tau=None: stats.norm.logcdf(
        special.logit(np.clip(x, 0, 1)), mu, _scale(sigma, tau)
    ),
    pm.Rice: lambda x, sigma, nu=None, b=None: stats.rice.logcdf(
        x, nu / sigma if b is None else b, scale=sigma
    ),
    pm.SkewNormal: lambda x, alpha, mu, sigma=None, tau=None: stats.skewnorm.logcdf(
        x, alpha, mu, _scale(sigma, tau)
    ),
    pm.VonMises: lambda x, mu, kappa: np.log(
        stats.vonmises.cdf(np.clip(x, -np.pi, np.pi), kappa, mu)
        - stats.vonmises.cdf(-np.pi, kappa, mu)
    ),
}
_SYNONYMS = {
    "gaussian": pm.Normal,
    "t": pm.StudentT,
    "inversegaussian": pm.Wald,
    "chisquare": pm.ChiSquared,
}


def family_of(distribution: Any, parameters: Sequence[str] | None = None) -> Family:
    """The family of a PyMC class or its name. ``parameters`` names those of an unknown class."""
    if isinstance(distribution, str):
        distribution = _by_name(distribution)
    if not (isinstance(distribution, type) and hasattr(distribution, "dist")):
        advice = "ppmle.Density(pdf=...), (logpdf=...) or (nll=...)"
        raise ModelError(
            "The distribution comes first: a PyMC class such as pm.Weibull, its name, or "
            f"{advice} for a function of your own. This is a {type(distribution).__name__}."
        )
    name = distribution.__name__
    if distribution is not getattr(pm, name, None):
        return _third_party_family(distribution, parameters)
    if distribution not in _FAMILIES:
        raise ModelError(
            f"{name} is no univariate family with numbers for parameters. Write a pm.Model with "
            "it, and pass that to ppmle.fit."
        )
    if distribution is pm.PolyaGamma and find_spec("polyagamma") is None:
        raise ModelError("PyMC's PolyaGamma needs the package polyagamma, which is not installed.")
    support, written, start = _FAMILIES[distribution]
    marked = [re.findall(r"(\w+)(\S?)", form) for form in written.split("|")]
    forms = [{key: ParameterKind(mark) for key, mark in form} for form in marked]
    exact = ExactExGaussian if distribution is pm.ExGaussian else distribution
    return Family(name, exact, support, forms, start, _LOGCDFS.get(distribution))


def _by_name(name: str) -> Any:
    plain = "".join(filter(str.isalnum, name)).lower()
    known = {family.__name__.lower(): family for family in _FAMILIES} | _SYNONYMS
    if (found := known.get(plain) or getattr(pm, name, None)) is None:
        hint = suggestion(name, (family.__name__ for family in _FAMILIES))
        raise ModelError(f"PyMC has no distribution {name!r}. {hint}")
    return found


def _third_party_family(distribution: Any, parameters: Sequence[str] | None) -> Family:
    """A class from another package, read from its signature and tried at many starts."""
    signature = inspect.signature(distribution.dist).parameters.values()
    declared = [p.name for p in signature if p.kind is p.POSITIONAL_OR_KEYWORD]
    names = list(parameters or declared)
    symbols = {name: pm.math.constant(1.0).astype("float64").type(name) for name in names}
    try:
        variable = distribution.dist(**symbols)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"{distribution.__name__} does not take {', '.join(names)} together ({error}). "
            "Name the parameters to estimate with parameters=."
        ) from None

    def start(m: Moments) -> Start:
        [total] = stabilise([pm.logp(variable, m.thinned(_TRIAL_SIZE), warn_rvs=False).sum()])
        program = Program(list(symbols.values()), [total]).bind({})

        def loglik(*point: float) -> float:
            return float(program(*map(np.array, point))[0])

        return starts.likeliest(loglik, dict.fromkeys(names, starts.trial_values(m)))

    support = INTEGERS if is_discrete(variable) else REALS
    form = dict.fromkeys(names, ParameterKind.REAL)
    return Family(distribution.__name__, distribution, support, [form], start)
