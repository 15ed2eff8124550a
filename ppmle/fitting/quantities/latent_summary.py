"""The conditional modes as a table."""

from collections.abc import Sequence
from numbers import Real

import pandas as pd
from scipy.special import ndtri

from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.model.labels import keys_of
from ppmle.model.layout import Layout
from ppmle.model.var_names import chosen_elements


def latent_summary(
    fit: Fit, var_names: str | Sequence[str] | None = None, *, ci_prob: float = 0.95
) -> pd.DataFrame:
    """The conditional modes of what was integrated out, with standard errors and intervals.

    A standard error is that of the mode as a prediction of the effect. It includes the
    uncertainty of the parameters.

    Args:
        fit: A fit with random effects.
        var_names: Names or labels, of latents or of the group effects made from them.
        ci_prob: The probability of each interval, which is symmetric about the mode.

    Returns:
        A row for each element, with the columns ``mode``, ``se``, ``lower`` and ``upper``.
    """
    if not fit.latent.data_vars:
        raise ModelError("Nothing was integrated out of this fit, so it has no conditional modes.")
    if not isinstance(ci_prob, Real) or not 0 < ci_prob < 1:
        raise ModelError(f"ci_prob must be between 0 and 1, not {ci_prob!r}.")
    layout = Layout.of_dataset(fit.latent)
    mode, se = layout.join(fit.latent), layout.join(fit.latent_se)
    reach = ndtri(0.5 + ci_prob / 2) * se
    columns = {"mode": mode, "se": se, "lower": mode - reach, "upper": mode + reach}
    table = pd.DataFrame(columns, layout.labels)
    unknown = "var_names: {key} is no latent. {hint}"
    chosen = chosen_elements(keys_of(var_names), layout.names, layout.__getitem__, unknown)
    return table.iloc[[layout.slices[name].start + k for name in chosen for k in chosen[name]]]
