"""PyMC's univariate distributions: their supports, parameters and starting values."""

import inspect
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pymc as pm
from scipy import special, stats

from ppmle.distributions import moments as of
from ppmle.distributions.ex_gaussian import ExactExGaussian
from ppmle.distributions.family import Family, Form, Kind, Support
from ppmle.distributions.guessing import best_guess
from ppmle.distributions.moments import Moments, Start
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import Program
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.model.distribution.structure import is_discrete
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

# A form is written as names, each with the mark of its kind. "sigma+" is positive.
_MARKS = {
    "+": Kind.POSITIVE,
    "%": Kind.PROBABILITY,
    "@": Kind.ANGLE,
    "*": Kind.SIMPLEX,
    "#": Kind.WHOLE,
    "?": Kind.OPTIONAL,
}
_NORMAL = "mu sigma+ | mu tau+"
_GAMMA = "alpha+ beta+ | mu+ sigma+"
_NEGATIVE_BINOMIAL = "mu+ alpha+ | n+ p%"


def _and_psi(forms: str) -> str:
    return " | ".join(f"psi% {form}" for form in forms.split("|"))


def _mean(m: Moments) -> Start:
    mean = m.mean if m.mean > 0 else 0.5
    return {"mu": mean, "nu": mean, "scale": mean, "lam": 1 / mean}


def _coin(m: Moments) -> Start:
    return {"p": 0.5, "logit_p": 0.0, "alpha": 1.0, "beta": 1.0}


def _categories(m: Moments) -> Start:
    counts = np.bincount(m.values.astype(int), m.weights) + 0.5
    return {"p": counts / counts.sum()}


_FAMILIES: dict[str, tuple[Support, str, Callable[[Moments], Start]]] = {
    "AsymmetricLaplace": (REALS, "kappa+ mu b+ | q% mu b+", of.asymmetric_laplace),
    "Beta": (_FRACTIONS, "alpha+ beta+ | mu% sigma+ | mu% nu+", of.beta),
    "Cauchy": (REALS, "alpha beta+", lambda m: {"alpha": m.median, "beta": m.half_iqr}),
    "ChiSquared": (_POSITIVE, "nu+", lambda m: {"nu": np.exp(m.logs.mean) + 0.1}),
    "ExGaussian": (REALS, "mu sigma+ nu+", of.ex_gaussian),
    "Exponential": (_NOT_NEGATIVE, "lam+ | scale+", _mean),
    "Gamma": (_POSITIVE, _GAMMA, of.gamma),
    "Gumbel": (REALS, "mu beta+", of.gumbel),
    "HalfCauchy": (_NOT_NEGATIVE, "beta+", lambda m: {"beta": m.positive.median}),
    "HalfNormal": (_NOT_NEGATIVE, "sigma+ | tau+", of.half_normal),
    "HalfStudentT": (_NOT_NEGATIVE, "nu+ sigma+ | nu+ lam+", of.half_student),
    "InverseGamma": (_POSITIVE, _GAMMA, of.inverse_gamma),
    "Kumaraswamy": (_FRACTIONS, "a+ b+", of.kumaraswamy),
    "Laplace": (REALS, "mu b+", of.laplace),
    "LogNormal": (_POSITIVE, _NORMAL, of.log_normal),
    "Logistic": (REALS, "mu s+", lambda m: {"mu": m.median, "s": 0.55 * m.sd}),
    "LogitNormal": (_FRACTIONS, _NORMAL, of.logit_normal),
    "Moyal": (REALS, "mu sigma+", of.gumbel),
    "Normal": (REALS, _NORMAL, of.normal),
    "Pareto": (_POSITIVE, "alpha+ m+", of.pareto),
    "PolyaGamma": (_POSITIVE, "h+ z+", lambda m: {"h": 4 * m.positive.mean, "z": 1.0}),
    "Rice": (_POSITIVE, "nu+ sigma+ | b+ sigma+", of.rice),
    "SkewNormal": (REALS, "alpha mu sigma+ | alpha mu tau+", of.skew_normal),
    "SkewStudentT": (REALS, "a+ b+ mu sigma+ | a+ b+ mu lam+", of.student),
    "StudentT": (REALS, "nu+ mu sigma+ | nu+ mu lam+", of.student),
    "Triangular": (REALS, "lower c upper", of.triangular),
    "TruncatedNormal": (REALS, "mu sigma+ lower? upper?", lambda m: of.normal(m) | of.uniform(m)),
    "Uniform": (REALS, "lower upper", of.uniform),
    "VonMises": (_ANGLES, "mu@ kappa+", of.von_mises),
    "Wald": (_POSITIVE, "mu+ lam+ alpha? | mu+ phi+ alpha? | lam+ phi+ alpha?", of.wald),
    "Weibull": (_POSITIVE, "alpha+ beta+", of.weibull),
    "HurdleGamma": (_ZERO_OR_MORE, _and_psi(_GAMMA), of.with_zeros(of.gamma)),
    "HurdleLogNormal": (_ZERO_OR_MORE, _and_psi(_NORMAL), of.with_zeros(of.log_normal)),
    "Bernoulli": (_BINARY, "p% | logit_p", _coin),
    "BetaBinomial": (_COUNTS, "n# alpha+ beta+", _coin),
    "Binomial": (_COUNTS, "n# p% | n# logit_p", _coin),
    "Categorical": (_COUNTS, "p*", _categories),
    "DiscreteUniform": (INTEGERS, "lower# upper#", lambda m: {"lower": m.low, "upper": m.high}),
    "DiscreteWeibull": (_COUNTS, "q% beta+", of.discrete_weibull),
    "Geometric": (_TRIALS, "p%", lambda m: {"p": 1 / (m.positive.mean + 1)}),
    "HyperGeometric": (_COUNTS, "N# k# n#", lambda m: {}),
    "NegativeBinomial": (_COUNTS, _NEGATIVE_BINOMIAL, of.negative_binomial),
    "Poisson": (_COUNTS, "mu+", _mean),
    "HurdleNegativeBinomial": (
        _COUNTS,
        _and_psi(_NEGATIVE_BINOMIAL),
        of.with_zeros(of.negative_binomial),
    ),
    "HurdlePoisson": (_COUNTS, "psi% mu+", of.with_zeros(_mean)),
    "ZeroInflatedBinomial": (_COUNTS, "psi% n# p%", of.with_zeros(_coin)),
    "ZeroInflatedNegativeBinomial": (
        _COUNTS,
        _and_psi(_NEGATIVE_BINOMIAL),
        of.with_zeros(of.negative_binomial),
    ),
    "ZeroInflatedPoisson": (_COUNTS, "psi% mu+", of.with_zeros(_mean)),
}


def _scale(sigma: Any, precision: Any) -> Any:
    return precision**-0.5 if sigma is None else sigma


# PyMC has no distribution function for these.
_LOGCDFS: dict[str, Callable[..., Any]] = {
    "AsymmetricLaplace": lambda x, mu, b, kappa=None, q=None: stats.laplace_asymmetric.logcdf(
        x, np.sqrt(q / (1 - q)) if kappa is None else kappa, mu, 1 / b
    ),
    "HalfStudentT": lambda x, nu, sigma=None, lam=None: stats.f.logcdf(
        (np.maximum(x, 0) / _scale(sigma, lam)) ** 2, 1, nu
    ),
    "LogitNormal": lambda x, mu, sigma=None, tau=None: stats.norm.logcdf(
        special.logit(np.clip(x, 0, 1)), mu, _scale(sigma, tau)
    ),
    "Rice": lambda x, sigma, nu=None, b=None: stats.rice.logcdf(
        x, nu / sigma if b is None else b, scale=sigma
    ),
    "SkewNormal": lambda x, alpha, mu, sigma=None, tau=None: stats.skewnorm.logcdf(
        x, alpha, mu, _scale(sigma, tau)
    ),
    "VonMises": lambda x, mu, kappa: np.log(
        stats.vonmises.cdf(np.clip(x, -np.pi, np.pi), kappa, mu)
        - stats.vonmises.cdf(-np.pi, kappa, mu)
    ),
}
_OTHER_NAMES = {
    "gaussian": "Normal",
    "t": "StudentT",
    "inversegaussian": "Wald",
    "chisquare": "ChiSquared",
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
        return _unlisted(distribution, parameters)
    if name not in _FAMILIES:
        raise ModelError(
            f"{name} is no univariate family with numbers for parameters. Write a pm.Model with "
            "it, and pass that to ppmle.fit."
        )
    if name == "PolyaGamma" and find_spec("polyagamma") is None:
        raise ModelError("PyMC's PolyaGamma needs the package polyagamma, which is not installed.")
    support, forms, start = _FAMILIES[name]
    distribution = ExactExGaussian if name == "ExGaussian" else distribution
    return Family(
        name, distribution, support, [_form(f) for f in forms.split("|")], start, _LOGCDFS.get(name)
    )


def _form(words: str) -> Form:
    marks = "".join(_MARKS)
    return {word.rstrip(marks): _MARKS.get(word[-1], Kind.REAL) for word in words.split()}


def _by_name(name: str) -> Any:
    plain = "".join(filter(str.isalnum, name)).lower()
    known = {family.lower(): family for family in _FAMILIES} | _OTHER_NAMES
    if (found := getattr(pm, known.get(plain, name), None)) is None:
        raise ModelError(f"PyMC has no distribution {name!r}. {suggestion(name, _FAMILIES)}")
    return found


def _unlisted(distribution: Any, parameters: Sequence[str] | None) -> Family:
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
        [total] = stabilise([pm.logp(variable, m.thinned(100), warn_rvs=False).sum()])
        program = Program(list(symbols.values()), [total]).bind({})

        def loglik(*point: float) -> float:
            return float(program(*map(np.array, point))[0])

        return best_guess(loglik, names, m, {})

    support = INTEGERS if is_discrete(variable) else REALS
    return Family(distribution.__name__, distribution, support, [_form(" ".join(names))], start)
