"""The data that a posterior records: the fit's own, and any that only the priors read."""

from collections.abc import Mapping
from typing import NoReturn

import numpy as np
import xarray as xr

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.graph.evaluation.program import Values
from ppmle.model.data.original import constant_data, fingerprint, is_same, likelihood_data
from ppmle.model.reader import ModelGraph
from ppmle.posterior.draws.reading import aligned, group_of
from ppmle.text.wording import counted, listing

_UNCHECKED = "The posterior has no observed_data group, so its data could not be checked."
# Relative errors that a sampler's copy of the data may have, in single and in double precision.
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 1e-6, 1e-10
# A value below this share of the largest is zero but for rounding, as after centring.
_ZERO_SHARE = 1e-14


def require_same_data(fit: Fit, tree: xr.DataTree) -> list[str]:
    """Raises ``ModelError`` if the data differ; returns a note if they cannot be compared."""
    observed, constant = group_of(tree, "observed_data"), group_of(tree, "constant_data")
    ours = fit.fingerprints
    if observed and (missing := [name for name in ours.observed if name not in observed]):
        _refuse(f"it observed {listing(observed.data_vars)}, and not {listing(missing)}")
    if fit.has_model:
        # The data themselves show where they differ.
        graph = fit.require_model("A comparison")[0].graph
        for data, theirs in zip(likelihood_data(graph), (observed, constant), strict=True):
            _compare(graph, data, theirs)
    else:
        for sums, theirs in zip(ours, (observed, constant), strict=True):
            for name in [name for name in sums if name in theirs]:
                if not is_same(sums[name], fingerprint(theirs[name].values), in_order=False):
                    _refuse(f"{name} differs")
    return [_UNCHECKED] if ours.observed and not observed else []


def prior_settings(graph: ModelGraph, tree: xr.DataTree) -> Values:
    """The values that the posterior records for ``pm.Data`` which only the priors read."""
    constant, predictors = group_of(tree, "constant_data"), likelihood_data(graph)[1]
    settings = {}
    for name, ours in constant_data(graph).items():
        if name in constant and name not in predictors and constant[name].size == ours.size:
            theirs = aligned(constant, graph.field(name, ours.shape))
            settings[graph.model[name]] = theirs.astype(ours.dtype)
    return settings


def _compare(graph: ModelGraph, ours: Mapping[str, Array], theirs: xr.Dataset) -> None:
    for name, values in ours.items():
        if name not in theirs:
            continue
        if (size := theirs[name].size) != values.size:
            _refuse(f"its {name} has {counted(size, 'value')}, and the fit's has {values.size:,}")
        try:
            other = aligned(theirs, graph.field(name, values.shape))
        except ModelError:
            # The same numbers under other labels are still the same data.
            other = theirs[name].to_numpy().reshape(values.shape)
        rtol = _SINGLE_ROUNDING if other.dtype == np.float32 else _DOUBLE_ROUNDING
        atol = _ZERO_SHARE * np.abs(values[np.isfinite(values)]).max(initial=0)
        differs = ~np.isclose(other, values, rtol, atol, equal_nan=True)
        if differs.any():
            first = int(differs.argmax())
            _refuse(
                f"{name} differs in {differs.sum():,} of {counted(size, 'value')}, first at "
                f"position {first} ({other.flat[first]:.10g} against the fit's "
                f"{values.flat[first]:.10g})"
            )


def _refuse(reason: str) -> NoReturn:
    raise ModelError(
        f"The posterior is of other data than the fit: {reason}. Fit and sample the same data, "
        "or leave idata out to sample those of the fit."
    )
