"""The conditional modes of a hierarchical fit, beside the posterior's group effects."""

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.fitting.quantities.latent_summary import latent_summary
from ppmle.fitting.result import Fit
from ppmle.model.layout import Field, Layout
from ppmle.posterior.draws.reading import draws_of
from ppmle.posterior.table import posterior_side


def group_table(fit: Fit, posterior: xr.Dataset, ci_prob: float) -> pd.DataFrame:
    """A row for each element of each variable that was integrated out and also sampled."""
    fields = [Field.of_array(modes) for name, modes in fit.latent.items() if name in posterior]
    if not fields:
        return pd.DataFrame()
    layout = Layout(tuple(fields))
    table = latent_summary(fit, layout.names, ci_prob=ci_prob)
    table = table.rename(columns={"lower": "mode_lower", "upper": "mode_upper"})
    table.insert(0, "variable", [field.name for field in fields for _ in range(field.size)])
    side = posterior_side(draws_of(posterior, layout), ci_prob)
    mode, se = table["mode"].to_numpy(), np.where(table["se"] > 0, table["se"], np.nan)
    return table.assign(**side, shift=(side["mean"] - mode) / se, sd_ratio=side["sd"] / se)
