"""The same prior, wider or narrower about the same centre."""

from collections.abc import Callable

import numpy as np
from pytensor.graph import Variable

from ppmle.arrays import Array, Indices
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import has_named_dims
from ppmle.graph.rebuilding import rebuild
from ppmle.model.bambi import centring, stated_prior
from ppmle.model.families import is_random, plain_distribution
from ppmle.model.priors.forms import Form, built, element_of, form_of
from ppmle.model.priors.given import fitted_to, shape_of_prior, sources
from ppmle.model.priors.replacements import Replacement, has_independent_elements
from ppmle.model.reader import ModelGraph
from ppmle.model.roles import free_variables_in, parents
from ppmle.model.space import Parameter
from ppmle.model.support.transforms import default_steps, is_elementwise, kinds, steps_of

# The power of the factor by which each argument is multiplied. A variance goes with the square,
# and a concentration, which is roughly a reciprocal variance, against it.
_POWERS: dict[str, dict[str, int]] = {
    **{
        family: {"sigma": 1}
        for family in (
            *("Normal", "HalfNormal", "TruncatedNormal", "LogNormal", "LogitNormal"),
            *("SkewNormal", "ZeroSumNormal", "StudentT", "HalfStudentT"),
        )
    },
    **{family: {"beta": 1} for family in ("Cauchy", "HalfCauchy", "Gumbel")},
    **{family: {"alpha": -2, "beta": -2} for family in ("Beta", "Gamma", "InverseGamma")},
    "AsymmetricLaplace": {"b": -1},
    "Dirichlet": {"a": -2},
    "Exponential": {"lam": -1},
    "Laplace": {"b": 1},
    "LKJCholeskyCov": {"eta": -2},
    "LKJCorr": {"eta": -2},
    "Logistic": {"s": 1},
    "MvNormal": {"cov": 2},
    "MvStudentT": {"scale": 2},
    "Truncated": {},
    "VonMises": {"kappa": -2},
    "Wald": {"lam": -2},
    "Weibull": {"alpha": -1},
}

# A prior, and its scale if that is one number.
type Widened = tuple[Variable, float | None]


def widened(graph: ModelGraph, prior: Variable, factor: float) -> Widened:
    """The prior ``factor`` times as wide. Raises ``NotImplementedError`` if it has no width."""
    if not (is_random(prior) or has_named_dims(prior)):
        if len(parts := sources(prior, graph.substitutes)) != 1:
            raise NotImplementedError
        own = {v: v for v in graph.substitutes}
        return rebuild([prior], replace=own | {parts[0]: widened(graph, parts[0], factor)[0]})[
            0
        ], None

    def value(argument: Variable) -> Array:
        """NaN where it depends on a parameter."""
        if free_variables_in(graph.model, [argument]):
            return np.array(np.nan)
        return np.asarray(evaluate(graph.express([argument]), graph.data)[0], dtype=float)

    def fixed(argument: Variable) -> Variable | Array:
        """Numbers stay as they were fitted, whatever becomes of a ``pm.Data``."""
        return argument if np.isnan(numbers := value(argument)).any() else numbers

    family, arguments = form_of(prior)
    scale: Array | float | None = None
    if family == "Uniform":
        family, arguments, scale = _uniform(arguments, value, factor)
    elif family not in _POWERS or not _POWERS[family].keys() <= arguments.keys():
        raise NotImplementedError
    else:
        for keyword, power in _POWERS[family].items():
            arguments[keyword] = new = fixed(arguments[keyword] * np.float64(factor) ** power)
            if (power == 1 or family == "Exponential") and isinstance(new, np.ndarray):
                scale = new**power
    if "dist" in arguments:
        arguments["dist"], scale = widened(graph, arguments["dist"], factor)
    if "sd_dist" in arguments:
        arguments["sd_dist"] = _widened_if_possible(graph, arguments["sd_dist"], factor)
    shape = shape_of_prior(graph, "", prior)
    if (
        family == "ZeroSumNormal"
        and len(shape) > 1
        and getattr(prior.owner.op, "ndim_supp", 0) != 1
    ):
        raise NotImplementedError
    scales = np.unique([] if scale is None else scale)
    return built(Form(family, arguments), shape), float(scales[0]) if scales.size == 1 else None


def _widened_if_possible(graph: ModelGraph, prior: Variable, factor: float) -> Variable:
    try:
        return widened(graph, prior, factor)[0]
    except NotImplementedError:
        return prior


def _uniform(
    arguments: dict[str, Variable], value: Callable[[Variable], Array], factor: float
) -> tuple[str, dict, Array | None]:
    """One from zero is for a scale, and stays there. One from 0 to 1 is for a probability."""
    lower, upper = value(arguments["lower"]), value(arguments["upper"])
    if np.isnan(lower + upper).any():
        raise NotImplementedError
    if not lower.any() and (upper == 1).all():
        return "Beta", dict.fromkeys(("alpha", "beta"), factor**-2.0), None
    centre = np.where(lower == 0, 0.0, (lower + upper) / 2)
    reach = (upper - centre) * factor
    return "Uniform", {"lower": centre - reach * (lower != 0), "upper": centre + reach}, reach


def separated(
    graph: ModelGraph, parameter: Parameter, new: Replacement | None, positions: Indices
) -> list[tuple[str, Variable, bool]]:
    """The keys and priors that state this part anew, and whether each is at the positions."""
    field = parameter.field
    prior = new.prior if new else _own(graph, parameter)
    covered = new.positions if new else np.arange(field.size)
    if positions.size == covered.size:
        return [(new.key if new else field.name, prior, True)]
    if (new and new.scale) or not has_independent_elements(graph, parameter):
        raise NotImplementedError
    return [
        (field.labels[k], element_of(prior, field.shape, k, graph.substitutes), k in positions)
        for k in (covered if new else positions)
    ]


def _own(graph: ModelGraph, parameter: Parameter) -> Variable:
    """The model's prior as a distribution that could be given in its place."""
    rv = graph.model[parameter.name]
    if (prior := stated_prior(rv)) is not rv:
        return fitted_to(graph, rv.name, prior, parameter.field.shape)
    prior = rv.owner.clone().outputs[rv.index]
    if has_named_dims(rv):
        prior, axes = plain_distribution(prior)
        # Turning it into plain tensors would copy its parents, or lose the order of its axes.
        if parents(graph.model, rv) or list(axes) != sorted(axes):
            raise NotImplementedError
    steps = steps_of(graph.model.rvs_to_transforms[rv])
    usual = kinds(default_steps(prior))
    if centring(rv) is None and any(
        is_elementwise(s) and kinds([s])[0] not in usual for s in steps
    ):
        raise NotImplementedError  # The transform cuts the prior, and a new one would be whole.
    return prior
