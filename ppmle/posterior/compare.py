"""Sets a maximum likelihood fit beside a posterior, or beside several."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.arguments import critical_z
from ppmle.arrays import Array, Seed
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, Selection, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.kinds import IntervalKind, interval_kind
from ppmle.model.bambi import is_bambi_model
from ppmle.model.data.original import original_data
from ppmle.model.layout import Layout
from ppmle.model.roles import current_model
from ppmle.posterior.analysis import PosteriorDraws, analyse
from ppmle.posterior.draws import reading
from ppmle.posterior.draws.diagnostics import posterior_summary, sampler_doubts
from ppmle.posterior.intervals import Intervals, likelihood_intervals
from ppmle.posterior.priors.baseline import Baseline, Unavailable, own_baseline
from ppmle.posterior.quantities import parameter_draws, predicted, row_draws
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.posterior.tables import changed_conclusions, group_table, main_table
from ppmle.posterior.verdict import verdict, verdict_of_several
from ppmle.text.wording import listing

_MAP_NOTE = "map is the mode of the {} on the natural scale, with no Jacobian."
# The columns that mean nothing if labels switch.
_DIFFERENCES = ["shift", "shift_mcse", "sd_ratio", "overlap", "pull", "skew"]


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
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    predictions: Mapping[str, Any] | None = None,
    model: pm.Model | None = None,
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Comparison | Comparisons:
    """Say where a posterior differs from the fit, which prior did it, and whether it matters.

    Args:
        fit: The maximum likelihood fit.
        idata: Draws from any sampler: a DataTree, a Dataset, or the path of a netCDF file. By
            default the model is sampled, on the data that it was fitted to. A dict compares
            several choices of prior: each value is a posterior, a ``(posterior, model)`` pair,
            or a model to sample.
        ci_prob: The level of both intervals. The posterior's is equal-tailed.
        ci_kind: ``"profile"`` or ``"wald"``, for the likelihood's interval. By default the
            profile, unless the model is very large or the fit has another covariance.
        var_names: Parameters, Deterministics, labels or functions, as in ``summary``.
        filter_vars: ``"like"`` or ``"regex"`` makes ``var_names`` patterns.
        coords: The coordinates to keep along some dims.
        predictions: New values of ``pm.Data``, as for ``predict``. Adds rows for the mean of each
            response there.
        model: The model that the posterior is of, if its priors are not those of the fit's.
        sample_kwargs: Arguments for ``pm.sample``.
        random_seed: Seeds the sampler. Nothing else is random.
        progressbar: Whether long work shows its progress.

    Returns:
        A ``Comparison``, or for a dict ``Comparisons``. Print it, and read its warnings first.

    Raises:
        ModelError: The posterior is of other data, lacks a parameter, or is no posterior.
    """
    critical_z(ci_prob)  # Refuses a level that is no probability.
    kind = None if ci_kind is None else interval_kind(ci_kind)
    chosen = select(fit, var_names, filter_vars=filter_vars, coords=coords)
    if predictions is not None:
        chosen = Selection(fit, [*chosen, *predicted(fit, predictions)])
    sampling = {"random_seed": random_seed, "progressbar": progressbar, **(sample_kwargs or {})}
    # A whole number, so that a report can state it.
    if not isinstance(seed := sampling["random_seed"], int | np.integer):
        seed = np.random.default_rng(seed).integers(2**31)
    sampling["random_seed"] = int(seed)
    side = _LikelihoodSide(chosen, ci_prob, kind, sampling, progressbar)
    if not _is_several(idata):
        return side.compare(idata, model)
    if not isinstance(idata, Mapping):
        idata = {f"posterior {k}": given for k, given in enumerate(idata, 1)}
    if not idata:
        raise ModelError("idata is empty. Give it a posterior for each choice of prior.")
    members = {}
    for name, given in idata.items():
        try:
            members[str(name)] = side.compare(given, model)
        except ModelError as error:
            raise ModelError(f"{name}: {error}") from None
    return Comparisons(fit, verdict_of_several(members), members)


@dataclass(frozen=True, eq=False)
class _LikelihoodSide:
    """The intervals and the baseline, which are worked out once for any number of posteriors."""

    chosen: Selection
    ci_prob: float
    kind: IntervalKind | None
    sampling: Mapping[str, Any]
    progressbar: bool

    @cached_property
    def intervals(self) -> Intervals:
        return likelihood_intervals(self.chosen, self.ci_prob, self.kind, self.progressbar)

    @cached_property
    def baseline(self) -> Baseline | Unavailable:
        return own_baseline(self.chosen.fit)

    def compare(self, given: Any, model: pm.Model | None) -> Comparison:
        fit = self.chosen.fit
        if _is_model(given):
            given, model = None, given
        elif _is_pair(given):
            given, model = sorted(given, key=_is_model)
        model = None if model is None else current_model(model)
        if given is not None:
            return self._compared(reading.read_posterior(given), model, None)
        model = fit.require_model("Sampling")[0].graph.model if model is None else model
        tree = _sample(fit, model, self.sampling)
        return self._compared(tree, model, self.sampling["random_seed"])

    def _compared(self, tree: xr.DataTree, model: pm.Model | None, seed: int | None) -> Comparison:
        chosen, fit, ci_prob = self.chosen, self.chosen.fit, self.ci_prob
        notes = reading.require_same_data(fit, tree)
        samples = reading.sample_dataset(tree)
        parameters = parameter_draws(fit, samples)
        rows = row_draws(chosen, samples, parameters)
        posterior = PosteriorDraws(tree, parameters, rows, model)
        found = analyse(chosen, self.baseline, posterior, ci_prob, self.progressbar)
        attribution = found.attribution
        table = main_table(chosen, rows, self.intervals.limits, attribution.mode, ci_prob)
        table["main_prior"] = attribution.main
        is_switched = chosen.values(found.is_switched, lambda _: bool(found.is_switched.any()))
        table.loc[is_switched, _DIFFERENCES] = np.nan
        groups = group_table(fit, samples, ci_prob)
        sampled = pd.DataFrame(posterior_summary(parameters, ci_prob), fit.layout.labels)
        doubts = sampler_doubts(tree, pd.concat([sampled, groups]))
        doubts += [*found.doubts, *self.intervals.doubts]
        # Conclusions are compared only for rows that can have either sign, and for sound draws.
        lower, upper = chosen.limits
        is_signed = (lower < 0) & (upper > 0) & (chosen.se != 0)
        is_signed &= not any(doubt.is_fatal for doubt in doubts)
        changes, close = changed_conclusions(table, rows, is_signed, ci_prob)
        if table["map"].notna().any():
            notes.append(_MAP_NOTE.format("marginal posterior" if fit.latent else "posterior"))
        if samples.sizes["chain"] == 1:
            notes.append("There is one chain, so R-hat can only compare its two halves.")
        comparison = Comparison(
            fit=fit,
            verdict="",
            table=table,
            draws=self._labelled(parameters, rows),
            idata=tree,
            ci_prob=ci_prob,
            ci_kind=self.intervals.kind.name,
            model=found.priors.problem.graph.model if found.priors else model,
            warnings=tuple(doubt.message for doubt in doubts),
            notes=(*notes, *self.intervals.notes, *found.notes, *close),
            attribution=attribution.moves,
            refits=attribution.refits,
            worth=found.worth,
            changes=tuple(changes),
            joint=found.joint,
            conflict=found.conflict,
            groups=groups,
            random_seed=seed,
            priors=found.priors,
        )
        return replace(comparison, verdict=verdict(comparison, doubts, attribution.descriptions))

    def _labelled(self, parameters: Array, rows: Array) -> xr.Dataset:
        parts = [self.chosen.fit.layout.dataset(parameters, reading.SAMPLE_DIMS)] + [
            Layout((quantity.field,)).dataset(drawn, reading.SAMPLE_DIMS)
            for quantity, drawn in self.chosen.split(rows)
            if not quantity.is_parameter
        ]
        numbers = dict(zip(reading.SAMPLE_DIMS, map(np.arange, rows.shape[:2]), strict=True))
        return xr.merge(parts, join="outer", compat="no_conflicts").assign_coords(numbers)


def _is_several(idata: Any) -> bool:
    if isinstance(idata, list | tuple):
        return not _is_pair(idata)
    return isinstance(idata, Mapping) and not isinstance(idata, xr.Dataset | xr.DataTree)


def _is_model(given: Any) -> bool:
    return isinstance(given, pm.Model) or is_bambi_model(given)


def _is_pair(given: Any) -> bool:
    is_two = isinstance(given, list | tuple) and len(given) == 2
    return is_two and sum(_is_model(item) for item in given) == 1


def _sample(fit: Fit, model: pm.Model, options: Mapping[str, Any]) -> xr.DataTree:
    """Draws from this model, or from the fit's own as it was when it was fitted."""
    restored: AbstractContextManager = nullcontext()
    if fit.has_model and model is (graph := fit.require_model("A comparison")[0].graph).model:
        restored = original_data(graph)
        if added := [rv.name for rv in model.observed_RVs if rv not in graph.substitutes]:
            raise ModelError(f"The model has gained {listing(added)} since the fit. Fit it again.")
    try:
        with restored:
            return pm.sample(model=model, **options)
    except pm.exceptions.SamplingError as error:
        raise ModelError(f"PyMC cannot sample the model: {error}") from None
