"""A prior as an analyst writes it: a family of PyMC's with arguments, rather than an Op."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph import Variable
from pytensor.tensor.elemwise import Elemwise

from ppmle.graph.analysis.nodes import operands, unpadded
from ppmle.graph.named_dims import has_named_dims
from ppmle.model.families import (
    arguments,
    is_random,
    is_user_defined,
    parameters,
    plain_distribution,
    untruncated,
)

# The keyword of each parameter of a family's Op. None marks one that the analyst does not give.
_KEYWORDS: dict[str, tuple[str | None, ...]] = {
    **dict.fromkeys(["Normal", "LogNormal", "LogitNormal"], ("mu", "sigma")),
    **dict.fromkeys(["Beta", "Cauchy", "Gamma", "InverseGamma", "Weibull"], ("alpha", "beta")),
    **dict.fromkeys(["Uniform", "DiscreteUniform"], ("lower", "upper")),
    **dict.fromkeys(["Flat", "HalfFlat"], ()),
    "AsymmetricLaplace": ("b", "kappa", "mu"),
    "Censored": ("dist", "lower", "upper"),
    "Dirichlet": ("a",),
    "Exponential": ("lam",),
    "Gumbel": ("mu", "beta"),
    "HalfCauchy": ("beta",),
    "HalfNormal": (None, "sigma"),
    "HalfStudentT": ("nu", "sigma"),
    "Interpolated": (None, None, None),
    "Laplace": ("mu", "b"),
    "LKJCholeskyCov": ("n", "eta", "sd_dist"),
    "LKJCorr": ("n", "eta"),
    "Logistic": ("mu", "s"),
    "MvNormal": ("mu", "cov"),
    "MvStudentT": ("nu", "mu", "scale"),
    "NegativeBinomial": ("n", "p"),
    "RandomWalk": ("init_dist", "innovation_dist", None),
    "SkewNormal": ("mu", "sigma", "alpha"),
    "StudentT": ("nu", "mu", "sigma"),
    "Triangular": ("lower", "c", "upper"),
    "TruncatedNormal": ("mu", "sigma", "lower", "upper"),
    "VonMises": ("mu", "kappa"),
    "Wald": ("mu", "lam", "alpha"),
    "ZeroSumNormal": ("sigma", None),
}
_RENAMED = {"MultivariateNormal": "MvNormal", "_lkjcholeskycov": "LKJCholeskyCov"}
# The Op holds the reciprocal of these rates.
_RATES = {("Gamma", "beta"), ("Exponential", "lam")}


class Form(NamedTuple):
    """Where the keywords of the family are not known, the arguments have numbers for keys."""

    family: str
    arguments: dict[Any, Variable]


def form_of(distribution: Variable) -> Form:
    if has_named_dims(distribution):
        distribution = plain_distribution(distribution)[0]
    node = distribution.owner
    if isinstance(node.op, TruncatedRV):
        base, (lower, upper) = untruncated(distribution), node.inputs[-2:]
        return Form("Truncated", {"dist": base, "lower": lower, "upper": upper})
    name = getattr(node.op, "_print_name", [type(node.op).__name__.removesuffix("RV")])[0]
    name = _RENAMED.get(name, name)
    # PyMC itself builds its LogitNormal as a CustomDist.
    if is_user_defined(node.op) and name != "LogitNormal":
        # Unless it is given a class name, PyMC adds the name of the variable.
        name = "CustomDist" if name.startswith("CustomDist") else name
        return Form(name, dict(enumerate(arguments(distribution))))
    try:
        values = parameters(distribution)
    except ValueError:  # Its Op does not say which inputs they are.
        values = arguments(distribution)
    if len(keywords := _KEYWORDS.get(name, ())) != len(values):
        return Form(name, dict(enumerate(values)))
    pairs = ((k, v) for k, v in zip(keywords, values, strict=True) if k)
    return Form(name, {k: _reciprocal(v) if (name, k) in _RATES else v for k, v in pairs})


def _reciprocal(x: Variable) -> Variable:
    inner = operands(unpadded(x), ps.Reciprocal)
    return inner[0] if inner else pt.reciprocal(x)


def element_of(
    prior: Variable, shape: tuple[int, ...], position: int, known: Container[Variable]
) -> Variable:
    """The prior of one element, if all are independent. Raises ``NotImplementedError`` if not."""
    index = tuple(map(int, np.unravel_index(position, shape)))

    def picked(v: Variable) -> Variable:
        if v.type.ndim == 0 and not is_random(v):
            return v
        if (inner := unpadded(v)) is not v:
            return picked(inner)
        if v in known or v.owner is None or not (is_random(v) or isinstance(v.owner.op, Elemwise)):
            own = zip(index[len(index) - v.ndim :], v.type.broadcastable, strict=True)
            return v[tuple(0 if is_single else k for k, is_single in own)] if v.ndim else v
        if not is_random(v):
            return v.owner.op(*map(picked, v.owner.inputs))
        form = form_of(v)
        if v.owner.op.ndim_supp:
            raise NotImplementedError
        return built(Form(form.family, {k: picked(x) for k, x in form.arguments.items()}))

    return picked(plain_distribution(prior)[0] if has_named_dims(prior) else prior)


def built(form: Form, shape: tuple[int, ...] | None = None) -> Variable:
    """The distribution that it describes. Raises ``NotImplementedError`` for an unknown family."""
    family, given = form
    keywords = ("dist", "lower", "upper") if family == "Truncated" else _KEYWORDS.get(family)
    if keywords is None or set(given) != set(filter(None, keywords)) or family == "Interpolated":
        raise NotImplementedError(family)
    if family == "LKJCholeskyCov":
        return pm.LKJCholeskyCov.dist(**given, compute_corr=False)
    return getattr(pm, family).dist(**given, **({"shape": shape} if shape else {}))
