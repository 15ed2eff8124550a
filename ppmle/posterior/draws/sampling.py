"""Samples the posterior of the data that a fit kept."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ppmle.arrays import Seed
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.model.data.original import original_data
from ppmle.text.wording import listing


def repeatable(seed: Seed) -> int:
    """A whole number to sample with, so that a report can state it."""
    if isinstance(seed, int | np.integer):
        return int(seed)
    return int(np.random.default_rng(seed).integers(2**31))


def sample(fit: Fit, model: pm.Model, options: Mapping[str, Any]) -> xr.DataTree:
    """Draws from this model, or from the fit's own as it was when it was fitted."""
    restored: AbstractContextManager = nullcontext()
    if fit.has_model and model is (graph := fit.engine("A comparison")[0].graph).model:
        restored = original_data(graph)
        if added := [rv.name for rv in model.observed_RVs if rv not in graph.substitutes]:
            raise ModelError(f"The model has gained {listing(added)} since the fit. Fit it again.")
    try:
        with restored:
            return pm.sample(model=model, **options)
    except pm.exceptions.SamplingError as error:
        raise ModelError(f"PyMC cannot sample the model: {error}") from None
