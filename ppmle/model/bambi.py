"""A Bambi model as the PyMC model of the posterior that Bambi reports.

Bambi samples an intercept for centred predictors, and shifts the draws afterwards. Here the
shifted intercept is the free variable, and its prior moves with the slopes, so that the
likelihood, the prior and the posterior are all Bambi's.
"""

import copy
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.evaluation.program import Program, evaluate
from ppmle.model.data.exact_data import exact_data
from ppmle.model.formula.reading import read_formula
from ppmle.text.wording import listing


def is_bambi_model(model: Any) -> bool:
    """Nobody can hold one without having imported Bambi, so it is not imported for this."""
    bambi = sys.modules.get("bambi")
    return bambi is not None and isinstance(model, bambi.Model)


def is_bambi_prior(value: Any) -> bool:
    bambi = sys.modules.get("bambi")
    return bambi is not None and isinstance(value, bambi.Prior)


def centring(rv: Variable) -> Variable | None:
    """For a Bambi intercept, what is added to it to give the centred one, which has the prior."""
    return getattr(rv.tag, "centring", None)


def stated_prior(rv: Variable) -> Variable:
    """The distribution that the analyst gave: for a Bambi intercept, that of the centred one."""
    return getattr(rv.tag, "centred_prior", rv)


def as_pymc_model(original: Any) -> pm.Model:
    """Build a copy of a Bambi model, which itself is left as it is, built or not."""
    _require_faithful_model(original)
    spec = _private_copy(original)
    components = spec.conditional_parameters.values()
    centred = {
        _name(component.intercept_term): component
        for component in components
        if spec.center_predictors and component.intercept_term and component.common_terms
    }
    for component in centred.values():
        _move_intercept_prior(spec, component)
    spec.potentials = [(on, partial(_on_centred, centred, f)) for on, f in spec.potentials or ()]
    spec.center_predictors = False
    # PyMC keeps its `with` blocks by thread, and in this one the build would join an open block.
    with ThreadPoolExecutor(1) as elsewhere:
        model = elsewhere.submit(_built, spec).result()
    for component in components:
        for term in component.group_specific_terms.values():
            model[_name(term)].tag.is_group_effect = True
    for name, component in centred.items():
        model[name].tag.centring = _shift(component, model)
    response = spec.response_term
    tag = model[_name(response)].tag
    tag.row_index = spec.conditional_parameters[spec.family.likelihood.parent].design.data.index
    if response.is_weighted:
        tag.total_weight = max(round(response.data[:, 1].sum()), 1)
    model.bambi_formula = read_formula(original)
    return model


def _built(spec: Any) -> pm.Model:
    try:
        with exact_data():
            spec.build()
    except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise ModelError(f"Bambi cannot build this model: {error!r}") from error
    return spec.backend.model


def _private_copy(original: Any) -> Any:
    """Building a model writes to its terms and their priors. The rest is only read."""
    spec = copy.copy(original)
    spec._components = {name: copy.copy(part) for name, part in original._components.items()}
    for component in spec.conditional_parameters.values():
        component.terms = {name: copy.copy(term) for name, term in component.terms.items()}
        for term in component.common_terms.values():
            term.prior = copy.deepcopy(term.prior)
    return spec


def _name(term: Any) -> str:
    return term.alias or term.name


def _shift(component: Any, model: pm.Model | None = None) -> Variable:
    """The centred intercept less the reported one, by default in the model that is being built."""
    model, shift = pm.modelcontext(model), 0.0
    for term in component.common_terms.values():
        means = np.reshape(term.data, (len(term.data), -1)).mean(axis=0)
        slopes = model[_name(term)]
        shift += pt.dot(means, slopes if term.coords else slopes[None])
    return shift


def _on_centred(centred: Mapping[str, Any], potential: Callable, *variables: Variable) -> Variable:
    """Bambi gives a potential the centred intercept."""
    return potential(*(v + _shift(centred[v.name]) if v.name in centred else v for v in variables))


def _move_intercept_prior(spec: Any, component: Any) -> None:
    """Have Bambi declare the slopes first, and then an intercept whose prior follows them."""
    from bambi import Prior
    from bambi.backend.terms import CommonTerm

    prior = component.intercept_term.prior
    # Bambi scales the default prior by the limits of a truncated response too, which gives NaN.
    is_undefined = any(np.isnan(x).any() for x in prior.args.values() if isinstance(x, np.ndarray))
    if prior.name == "Flat" or is_undefined:
        return

    def declare(name: str, dims: list[str] | None = None) -> Variable:
        model = pm.modelcontext(None)
        for term in component.common_terms.values():
            builder = CommonTerm(term)
            model.add_coords(builder.coords)
            builder.build(spec)
            term.prior = Prior("Declared", dist=lambda label, **_: model[label])
        return _shifted(name, prior, _shift(component), dims)

    component.intercept_term.prior = Prior(prior.name, dist=declare)


def _shifted(name: str, given: Any, shift: Variable, dims: list[str] | None) -> Variable:
    """Declare a variable such that it plus ``shift`` has the given prior."""
    if (found := _alone(name, given, given.args)) is None:
        raise ModelError(
            f"The prior of {name} is made of several variables, so it cannot be moved from the "
            "centred intercept. Give it one distribution, or pass center_predictors=False to Bambi."
        )
    prior, centre = found
    rv, transform = uncentred(prior, shift, None if isinstance(centre, str) else centre)
    rv = pm.modelcontext(None).register_rv(rv, name, dims=dims, transform=transform)
    rv.tag.is_fixed_effect, rv.tag.centred_prior = True, prior
    return rv


def _alone(name: str, given: Any, arguments: Mapping[str, Any]) -> tuple[Variable, Any] | None:
    """A Bambi prior's variable and initial value, unless it declares other variables too."""
    from bambi.backend.utils import get_distribution_from_prior

    with pm.Model(model=None) as alone:
        prior = get_distribution_from_prior(given)(name, **arguments)
    return (prior, alone.rvs_to_initial_values[prior]) if alone.free_RVs == [prior] else None


def distribution_of(prior: Any) -> Variable | None:
    """A ``bambi.Prior`` as a PyMC distribution, or None if it has priors of its own."""
    arguments = {k: v for k, v in prior.args.items() if k not in ("transform", "initval", "dims")}
    if any(map(is_bambi_prior, arguments.values())):
        return None
    found = _alone(prior.name, prior, arguments)
    return found and found[0]


def uncentred(prior: Variable, shift: Variable, centre: Any = None) -> tuple[Variable, Transform]:
    """The distribution of a draw from the prior less ``shift``, and a transform to sample it."""
    centre = support_point(prior) if centre is None else centre

    def random(shift: Array, rng: np.random.Generator, size: Any) -> Array:
        sized = change_dist_size(prior, np.shape(shift) if size is None else tuple(size))
        rngs = generators([sized])
        return Program(rngs, [sized])(*rng.spawn(len(rngs)))[0] - shift

    # Not dist=, whose graph PyMC inlines: the transform would then be given other inputs.
    rv = pm.CustomDist.dist(
        shift,
        logp=lambda value, shift: pm.logp(prior, value + shift),
        random=random,
        support_point=lambda rv, size, shift: centre - shift,
        class_name="Centred" + type(prior.owner.op).__name__.removesuffix("RV"),
    )
    ends = _ends(prior)
    if all(end is None for end in ends):
        return rv, _Centring()
    return rv, transforms.Interval(
        bounds_fn=lambda *inputs: [None if e is None else e - inputs[-1] for e in ends]
    )


def _ends(rv: Variable) -> list[Any]:
    """The ends of a prior's support, with None for an open one."""
    transform = transforms._default_transform(rv.owner.op, rv)
    if transform is None:
        return [None, None]
    graphs = [transform.backward(pt.constant(end), *rv.owner.inputs) for end in (-np.inf, np.inf)]
    return [end if np.isfinite(end).all() else None for end in evaluate(graphs, {})]


class _Centring(Transform):
    """Lets a sampler work on the centred intercept, as in Bambi. The last input is the shift."""

    name = "centred"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return value + inputs[-1]

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return value - inputs[-1]

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.zeros_like(value)

    def args_fn(self, *inputs: Variable) -> tuple[None, None]:
        """Its bounds, as PyMC's interval transform would give them."""
        return None, None


def _require_faithful_model(spec: Any) -> None:
    """Refuses a model whose PyMC model is not the one that its formula describes."""
    first, *others = (part.design.data.index for part in spec.conditional_parameters.values())
    if not all(map(first.equals, others)):
        raise ModelError(
            "With dropna=True, Bambi drops other rows for each of the formulas of "
            f"{listing(spec.conditional_parameters)}. Drop the incomplete rows beforehand."
        )
    _require_used_levels(spec)
    response = spec.response_term
    if response.is_censored and response.data.shape[1] > 2:
        raise ModelError(
            f"Bambi would take the intervals of {response.name} for exact values. Write the model "
            "in PyMC, or without predictors use ppmle.fit_distribution with upper=."
        )
    if response.is_weighted and spec.family.likelihood.name in ("Gamma", "HurdleGamma"):
        raise ModelError(
            f"With {response.name}, Bambi would take a gamma's mean and standard deviation for its "
            "shape and rate. Leave weighted() out, and pass weights= to ppmle.fit."
        )
    for component in spec.conditional_parameters.values():
        for term in component.common_terms.values():
            _require_no_overflow(term, component.design.data)


def _require_used_levels(spec: Any) -> None:
    """Bambi has a threshold between any two levels, but a default prior only for those in use."""
    if (threshold := spec.marginal_parameters.get("threshold")) is None:
        return
    response = spec.response_term
    unused = [level for k, level in enumerate(response.levels) if k not in response.data]
    sizes = {np.size(value) for value in threshold.prior.args.values() if np.ndim(value)}
    if unused and sizes - {len(response.levels) - 1}:
        raise ModelError(
            f"No row of {response.name} is {listing(map(repr, unused))}, which leaves Bambi's "
            "thresholds without a prior. Drop such levels with .cat.remove_unused_categories()."
        )


def _require_no_overflow(term: Any, rows: Any) -> None:
    """Formulas multiply integers as integers, which wrap around without a sign."""
    factors = [part for part in term.term.components if part.kind == "numeric"]
    names = {name for part in factors for name in part.var_names}
    integers = [name for name in rows.select_dtypes("integer") if name in names]
    if not integers or term.name in rows:
        return
    try:
        exact = term.term.eval_new_data(rows.astype(dict.fromkeys(integers, float)))
    except (TypeError, IndexError):  # It uses them as integers, for instance to look values up.
        return
    if not np.allclose(np.squeeze(exact), term.data, equal_nan=True):
        raise ModelError(
            f"The term {term.name} overflows as an integer. Convert {listing(integers)} with "
            ".astype(float) before making the model."
        )
