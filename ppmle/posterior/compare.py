"""Sets a maximum likelihood fit beside a posterior, or beside several."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, overload

import numpy as np
import pymc as pm
import xarray as xr

from ppmle.arguments import critical_z, generator
from ppmle.arrays import Seed
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, Selection, VarNames, select_readable
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.significance import NullValues
from ppmle.inference.intervals.kinds import interval_kind
from ppmle.model.bambi import is_bambi_model
from ppmle.model.priors import is_prior
from ppmle.model.roles import current_model
from ppmle.posterior.assembly import Choice, LikelihoodSide
from ppmle.posterior.draws import reading
from ppmle.posterior.priors.redeclared import refitted
from ppmle.posterior.quantities import in_use, predicted, small_deterministics
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.posterior.sample import Request
from ppmle.posterior.verdict.several import verdict_of_several


@overload
def compare_posterior(
    fit: Fit, idata: dict[str, Any] | list[Any], **options: Any
) -> Comparisons: ...


@overload
def compare_posterior(
    fit: Fit, idata: reading.Source | None = None, **options: Any
) -> Comparison: ...


def compare_posterior(  # type: ignore[misc]
    fit: Fit,
    idata: Any = None,
    *,
    ci_prob: float = 0.95,
    ci_kind: str | None = None,
    null: NullValues = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    predictions: Mapping[str, Any] | None = None,
    model: pm.Model | None = None,
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Comparison | Comparisons:
    """Say whether the priors mattered, for which quantities, and which prior did it.

    Args:
        fit: The maximum likelihood fit.
        idata: Draws from any sampler: a DataTree, a Dataset, or the path of a netCDF file. By
            default ``sample`` draws them. A dict of priors, as ``sample`` takes, is sampled in
            place of the model's own. A dict of named choices compares several: each value is a
            dict of priors, a model, a posterior, or a posterior in a pair with either.
        ci_prob: The level of both intervals. The posterior's is equal-tailed.
        ci_kind: The kind of the likelihood's interval, as in ``confint``. By default the
            adjusted one, unless the model is very large or the fit has another covariance.
        null: The value that conclusions are held against, or a dict of them by name. By default
            0, or 1 for an exponential or a ratio.
        var_names: Parameters, Deterministics, labels or functions, as in ``summary``. By default
            all parameters, and the Deterministics that have up to 12 elements.
        filter_vars: ``"like"`` or ``"regex"`` makes ``var_names`` patterns.
        coords: The coordinates to keep along some dims.
        predictions: New values of ``pm.Data``, as for ``predict``. Adds rows for the mean of each
            response there.
        model: The model that the posterior is of, if its priors are not those of the fit's.
        sample_kwargs: Arguments for ``pm.sample``. With them, NUTS draws the posterior.
        random_seed: Seeds the sampler. With given draws, the result is the same every time.
        progressbar: Whether long work shows its progress.

    Returns:
        A ``Comparison``, or for a dict ``Comparisons``. Print it, and read its warnings first.

    Raises:
        ModelError: The posterior is of other data, lacks a parameter, or is no posterior; or a
            prior cannot be used.
    """
    critical_z(ci_prob)  # Refuses a level that is no probability.
    kind = None if ci_kind is None else interval_kind(ci_kind)

    def rows_of(fit: Fit) -> Selection:
        chosen = list(
            select_readable(fit, var_names, filter_vars=filter_vars, coords=coords, sums=False)
        )
        more = []
        if var_names is None and not coords:
            chosen, more = list(in_use(fit, chosen)), small_deterministics(fit)
        more = [each for each in more if all(each.name != shown.name for shown in chosen)]
        return Selection(
            fit, chosen + more + ([] if predictions is None else predicted(fit, predictions))
        )

    # A whole number, so that a report can state it.
    if not isinstance(
        seed := (sample_kwargs or {}).get("random_seed", random_seed), int | np.integer
    ):
        is_drawn = seed is not None or _is_sampled(idata)
        seed = generator(seed).integers(2**31) if is_drawn else 0
    nuts = None if sample_kwargs is None else {"random_seed": int(seed), **sample_kwargs}
    request = Request(progressbar=progressbar, nuts=nuts, is_for_comparison=True)
    side = LikelihoodSide(rows_of(fit), null, ci_prob, kind, request, int(seed))

    def compared(given: Any) -> Comparison:
        choice = _choice(given, model)
        other, priors = refitted(fit, choice.priors) if choice.model is None else (fit, None)
        if other is fit:
            return side.compare(choice)
        return replace(side, chosen=rows_of(other)).compare(choice._replace(priors=priors))

    if not _is_several(idata):
        return compared(idata)
    if not isinstance(idata, Mapping):
        idata = {f"posterior {k}": given for k, given in enumerate(idata, 1)}
    if not idata:
        raise ModelError("idata is empty. Give it a posterior for each choice of prior.")
    members = {}
    for name, given in idata.items():
        try:
            members[str(name)] = compared(given)
        except ModelError as error:
            raise ModelError(f"{name}: {error}") from None
    return Comparisons(fit, verdict_of_several(members), members)


def _choice(given: Any, model: pm.Model | None) -> Choice:
    """A posterior, a model, a dict of priors, or a posterior paired with either."""
    parts = list(given) if _is_pair(given) else [given]
    model = next(filter(_is_model, parts), model)
    priors = next(filter(_is_dict, parts), None)
    draws = next((part for part in parts if not (_is_model(part) or _is_dict(part))), None)
    tree = None if draws is None else reading.read_posterior(draws)
    return Choice(tree, None if model is None else current_model(model), priors)


def _is_sampled(idata: Any) -> bool:
    if _is_several(idata):
        return any(map(_is_sampled, idata.values() if isinstance(idata, Mapping) else idata))
    return idata is None or _is_model(idata) or _is_dict(idata)


def _is_several(idata: Any) -> bool:
    if isinstance(idata, list | tuple):
        return not _is_pair(idata)
    return _is_dict(idata) and not any(map(is_prior, idata.values()))


def _is_dict(given: Any) -> bool:
    return isinstance(given, Mapping) and not isinstance(given, xr.Dataset | xr.DataTree)


def _is_model(given: Any) -> bool:
    return isinstance(given, pm.Model) or is_bambi_model(given)


def _is_pair(given: Any) -> bool:
    is_two = isinstance(given, list | tuple) and len(given) == 2
    # A list of a posterior and a dict of priors is two choices.
    kinds = (_is_model, _is_dict) if isinstance(given, tuple) else (_is_model,)
    return is_two and any(sum(map(is_kind, given)) == 1 for is_kind in kinds)
