"""Fits one distribution to one column of data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.distributions.catalogue import REALS, family_of
from ppmle.distributions.density import Density, family_of_density
from ppmle.distributions.family import Family, Parameterisation, ParameterKind
from ppmle.distributions.fitted import FittedDistribution
from ppmle.distributions.model import build_model
from ppmle.distributions.sample import Sample, as_floats, read_sample
from ppmle.errors import ModelError
from ppmle.fitting.fit import fit
from ppmle.fitting.result import Fit
from ppmle.text.wording import counted, listing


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
