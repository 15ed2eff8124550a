"""The conditional modes of a hierarchical fit, beside the posterior's group effects."""

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.fitting.result import Fit
from ppmle.model.layout import Field, Layout
from ppmle.posterior.draws import draws_of
from ppmle.posterior.table import posterior_side


def group_table(fit: Fit, posterior: xr.Dataset, ci_prob: float) -> pd.DataFrame:
    """A row for each element of each variable that was integrated out and also sampled."""
    fields = [_field(str(name), modes) for name, modes in fit.latent.items() if name in posterior]
    if not fields:
        return pd.DataFrame()
    layout = Layout(tuple(fields))
    mode, se = layout.join(fit.latent), np.full(layout.size, np.nan)
    side = posterior_side(draws_of(posterior, layout), ci_prob)
    unit = np.where(se > 0, se, np.nan)
    columns = {
        "variable": [field.name for field in fields for _ in range(field.size)],
        "mode": mode,
        "se": se,
        **side,
        "shift": (side["mean"] - mode) / unit,
        "sd_ratio": side["sd"] / unit,
    }
    return pd.DataFrame(columns, layout.labels)


def _field(name: str, array: xr.DataArray) -> Field:
    return Field(name, tuple(map(str, array.dims)), tuple(map(array.get_index, array.dims)))
