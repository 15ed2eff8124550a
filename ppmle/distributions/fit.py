"""Fits one distribution to one column of data, as a PyMC model with flat priors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppmle.arrays import Array, Vector
from ppmle.distributions.catalogue import REALS, family_of
from ppmle.distributions.density import Density, family_of_density
from ppmle.distributions.family import Family, Parameterisation, ParameterKind
from ppmle.distributions.fitted import FittedDistribution
from ppmle.distributions.sample import Sample, as_floats, read_sample
from ppmle.distributions.starting_values import Moments
from ppmle.errors import ModelError
from ppmle.fitting.fit import fit
from ppmle.fitting.result import Fit
from ppmle.graph.special import stop_gradient
from ppmle.model.data.exact_data import exact_data
from ppmle.text.wording import counted, listing

# How far either side of its start a whole-number parameter is sought, unless bounds= says.
_INTEGER_SEARCH_RADIUS = 20
# A von Mises prior gives an angle its circular range, and is uniform as kappa tends to 0.
_FLAT_KAPPA = 1e-9


def fit_distribution(
    distribution: Any,
    data: Any,
    *,
    censored: Any = None,
    upper: Any = None,
    truncation: tuple[Any, Any] | None = None,
    weights: Any = None,
    fixed: Mapping[str, Any] | None = None,
    parameters: Sequence[str] | None = None,
    **options: Any,
) -> Fit:
    """Fit a distribution to a sample by maximum likelihood. It needs no starting values.

    Args:
        distribution: A univariate PyMC class such as ``pm.Weibull``, its name, or a ``Density``.
        data: A list, an array, or a pandas or Polars column. Missing values are left out.
        censored: For each observation, True or ``"right"`` if the true value is at least the one
            given, ``"left"`` if it is at most that, and False or ``"none"`` if it is exact.
        upper: For interval censoring: each true value lies between ``data`` and ``upper``.
            Equal ends make it exact, and -inf or inf leaves an end open.
        truncation: ``(lower, upper)``, outside which nothing could have been observed. Each end
            is None, a number, or a number for each observation.
        weights: How many times each observation occurred.
        fixed: Values at which to hold parameters, such as the ``n`` of a binomial.
        parameters: Chooses among PyMC's parameterisations, such as ``("mu", "sigma")`` for a
            gamma. By default the usual one, or the one that has the names in ``fixed``.
        **options: Passed to ``fit``: ``bounds``, ``initvals``, ``penalty`` and so on.

    Returns:
        An ordinary fit, with PyMC's names for the parameters.

    Raises:
        ModelError: The data are outside the family's support, or an argument cannot be used.
    """
    is_list = isinstance(distribution, list | tuple)
    if is_list and any(isinstance(item, str | type) for item in distribution):
        raise ModelError("To fit several distributions, use ppmle.rank_distributions.")
    family = choose_family(distribution, fixed, parameters, options)
    sample = read_sample(data, censored, upper, truncation, weights)
    return fit_family(family, sample, fixed, parameters, options).fit


def choose_family(
    distribution: Any, fixed: Any, parameters: Sequence[str] | None, options: Mapping[str, Any]
) -> Family:
    fixed, initvals, bounds = _dictionaries(fixed, options)
    if isinstance(distribution, Density):
        return family_of_density(distribution, initvals | fixed, bounds)
    return family_of(distribution, parameters)


def fit_family(
    family: Family,
    sample: Sample,
    fixed: Any,
    parameters: Sequence[str] | None,
    options: Mapping[str, Any],
) -> FittedDistribution:
    fixed, initvals, bounds = _dictionaries(fixed, options)
    bounds = {**family.bounds, **bounds}
    named = [parameters] if isinstance(parameters, str) else parameters or ()
    names = {str(key).split("[")[0] for key in (*named, *fixed, *initvals, *bounds)}
    form = family.form(names)
    if optional := {name for name in names if form[name] is ParameterKind.OPTIONAL}:
        # These shift or cut the support.
        family = replace(family, support=REALS)
        form = {**form, **dict.fromkeys(sorted(optional - set(fixed)), ParameterKind.REAL)}
    family.check(sample)
    constants = _constants(family, form, fixed, sample)
    model = build_model(family, form, sample, constants, bounds)
    arguments = {
        "fixed": {name: value for name, value in fixed.items() if name not in constants} or None,
        "bounds": bounds or None,
        "weights": sample.weights,
    }
    result = fit(model, **{**options, **arguments})
    problem, solution = result.require_model("A fitted distribution")
    estimates = problem.space.named(solution.point)
    nobs = result.nobs or sample.rows.size
    result = replace(result, nobs=nobs, notes=(*result.notes, _note(family, sample, constants)))
    varies_by_row = any(map(np.ndim, constants.values()))
    return FittedDistribution(family, sample, result, {**estimates, **constants}, varies_by_row)


def _dictionaries(fixed: Any, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    given = {"fixed": fixed, "initvals": options.get("initvals"), "bounds": options.get("bounds")}
    for argument, value in given.items():
        if not isinstance(value, Mapping | None):
            raise ModelError(f"{argument} takes a dict with parameters' names, not {value!r}.")
    return [dict(value or {}) for value in given.values()]


def _constants(
    family: Family, form: Parameterisation, fixed: Mapping[str, Any], sample: Sample
) -> dict[str, Any]:
    """The fixed values that are constants of the model. They may differ from row to row."""
    constants = {}
    for name, kind in form.items():
        if name in fixed and kind in (ParameterKind.WHOLE, ParameterKind.OPTIONAL):
            argument = f"fixed[{name!r}]"
            if np.ndim(fixed[name]) == 0:
                [value] = as_floats([fixed[name]], argument)
            else:
                value = as_floats(fixed[name], argument, sample.n_given, sample.index)[sample.rows]
            if kind is ParameterKind.WHOLE and np.any(value != np.round(value)):
                raise ModelError(f"{argument} of {family.name} must be a whole number.")
            constants[name] = value.astype(np.int64) if kind is ParameterKind.WHOLE else value
    return constants


def _note(family: Family, sample: Sample, constants: Mapping[str, Any]) -> str:
    is_left, is_right = np.isinf(sample.lower), np.isinf(sample.upper)
    is_between = ~(sample.is_exact | is_left | is_right)
    sides = {"left": is_left, "right": is_right, "interval": is_between}
    facts = [f"{name} = {value:g}" for name, value in constants.items() if np.ndim(value) == 0]
    if sample.is_truncated:
        facts.append("truncated")
    facts += [
        f"{sample.counts[rows].sum():,.10g} {side}-censored"
        for side, rows in sides.items()
        if rows.any()
    ]
    if sample.n_missing:
        facts.append(f"{counted(sample.n_missing, 'missing value')} left out")
    return f"Distribution: {family.name}" + (f"; {listing(facts, 8)}." if facts else ".")


def build_model(
    family: Family,
    form: Parameterisation,
    sample: Sample,
    constants: Mapping[str, Any],
    bounds: Mapping[str, Any],
) -> pm.Model:
    """``constants`` are the arguments of the distribution that are no parameters."""
    with np.errstate(all="ignore"):
        start = family.start(Moments(sample.values, sample.counts))
    with exact_data(), pm.Model(model=None) as model:
        parameters = {
            name: _parameter(family, name, kind, start.get(name), bounds.get(name))
            for name, kind in form.items()
            if name not in constants and kind is not ParameterKind.OPTIONAL
        }
        name = "data" if sample.name in form or "/" in sample.name else sample.name
        _observe(name, family, {**parameters, **constants}, sample)
    return model


def _parameter(family: Family, name: str, kind: ParameterKind, start: Any, bounds: Any) -> Any:
    if kind is ParameterKind.WHOLE:
        return _whole_number(family, name, start, bounds)
    initval = np.asarray(start, dtype=float) if np.isfinite(start).all() else None
    match kind:
        case ParameterKind.POSITIVE:
            return pm.HalfFlat(name, initval=initval)
        case ParameterKind.PROBABILITY:
            return pm.Uniform(name, 0, 1, initval=initval)
        case ParameterKind.ANGLE:
            return pm.VonMises(name, 0, _FLAT_KAPPA, initval=initval)
        case ParameterKind.SIMPLEX:
            return pm.Dirichlet(name, np.ones(len(start)), initval=initval)
    return pm.Flat(name, initval=initval)


def _whole_number(family: Family, name: str, start: Any, bounds: Any) -> Any:
    if bounds is None and start is not None:
        start, radius = int(start), _INTEGER_SEARCH_RADIUS
        return pm.DiscreteUniform(name, start - radius, start + radius, initval=start)
    if bounds is None or not np.isfinite(np.array(bounds, dtype=float)).all():
        raise ModelError(
            f"{name} of {family.name} is a whole number. Give it with fixed={{{name!r}: ...}}, or "
            f"give a finite range to search with bounds={{{name!r}: (lower, upper)}}."
        )
    return pm.DiscreteUniform(name, *bounds)


def _observe(name: str, family: Family, parameters: dict[str, Any], sample: Sample) -> None:
    """Declare the observed variable: with PyMC's own distributions if they suffice."""
    is_discrete = family.support.is_discrete
    values = sample.values.astype(np.int64) if is_discrete else sample.values
    if sample.is_exact.all() and not sample.is_truncated:
        family.distribution(name, **parameters, observed=values)
        return
    if family.is_total:
        raise ModelError("nll= cannot be censored or truncated. Give logpdf= and cdf= instead.")
    family.logcdf(sample.values, parameters)  # Fails early if there is no such function.
    is_python = family.python_logcdf is not None or family.is_black_box
    if sample.has_intervals or sample.is_truncated or is_discrete or is_python:
        _observe_ranges(name, family, parameters, sample, values)
        return
    lower = np.where(np.isinf(sample.lower), values, -np.inf)
    upper = np.where(np.isinf(sample.upper), values, np.inf)
    pm.Censored(name, family.distribution.dist(**parameters), lower, upper, observed=values)


def _observe_ranges(
    name: str, family: Family, parameters: dict[str, Any], sample: Sample, values: Array
) -> None:
    """Each row's density or range's probability, over the probability of escaping truncation."""
    lower = np.maximum(sample.lower, sample.floor)
    upper = np.minimum(sample.upper, sample.ceiling)

    def logp(value: Any, *given: Any) -> Any:
        # PyMC pads each parameter to the data's dimensions.
        pairs = zip(parameters.items(), given, strict=True)
        named = {key: x[0] if x.ndim > pt.as_tensor(own).ndim else x for (key, own), x in pairs}
        result = family.logp(value, named)
        if not sample.is_exact.all():
            ranges = _log_between(family, named, lower, upper, sample.values)
            result = pt.switch(sample.is_exact, result, ranges)
        if sample.is_truncated:
            result -= _log_between(family, named, sample.floor, sample.ceiling, sample.values)
        return result

    form = family.form(parameters)
    shapes = ["(k)" if form[key] is ParameterKind.SIMPLEX else "()" for key in parameters]
    options = {"dtype": str(values.dtype), "signature": ",".join(shapes) + "->()"}
    pm.CustomDist(name, *parameters.values(), logp=logp, observed=values, **options)


def _log_between(
    family: Family, parameters: Mapping[str, Any], lower: Vector, upper: Vector, inside: Vector
) -> Any:
    """log P(lower ≤ X ≤ upper). ``inside`` stands in for the ends that are open."""
    support = family.support
    lower = lower - support.is_discrete
    has_lower = lower >= support.lower if support.is_discrete else lower > support.lower
    has_lower &= np.isfinite(lower)
    has_upper = upper < support.upper
    low, high = np.where(has_lower, lower, inside), np.where(has_upper, upper, inside)
    below_high = pt.switch(has_upper, family.logcdf(high, parameters), 0.0)
    if not has_lower.any():
        return below_high
    above_low = pt.switch(has_lower, family.logccdf(low, parameters), 0.0)
    if not has_upper.any():
        return above_low
    below_low = pt.switch(has_lower, family.logcdf(low, parameters), -np.inf)
    above_high = pt.switch(has_upper, family.logccdf(high, parameters), -np.inf)
    # A difference of probabilities keeps its digits in the nearer tail. The switch is no kink.
    return pt.switch(
        stop_gradient(above_low - below_high) < 0,
        above_low + pt.log1mexp(above_high - above_low),
        below_high + pt.log1mexp(below_low - below_high),
    )
