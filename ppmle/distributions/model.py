"""Builds the PyMC model of a sample from a family, with flat priors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppmle.arrays import Array, Vector
from ppmle.distributions.family import Family, Parameterisation, ParameterKind
from ppmle.distributions.sample import Sample
from ppmle.distributions.starting_values import Moments
from ppmle.errors import ModelError
from ppmle.graph.special import stop_gradient
from ppmle.model.data.exact_data import exact_data

# How far either side of its start a whole-number parameter is sought, unless bounds= says.
_INTEGER_SEARCH_RADIUS = 20
# A von Mises prior gives an angle its circular range, and is uniform as kappa tends to 0.
_FLAT_KAPPA = 1e-9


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
