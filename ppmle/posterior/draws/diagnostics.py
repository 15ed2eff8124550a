"""Warnings from a sampler's divergences, R-hat and effective sample size."""

from typing import NamedTuple

import pandas as pd
import xarray as xr

from ppmle.text.wording import counted, listing

# The limits that ArviZ recommends, and those past which the draws show nothing.
_HIGH_R_HAT, _FAILED_R_HAT = 1.01, 1.1
_LOW_ESS, _FAILED_ESS = 400, 50
_FAILED_DIVERGENCES = 0.1


class Doubt(NamedTuple):
    """A comparison's warning. A fatal one withholds the verdict."""

    message: str
    is_fatal: bool = False


def sampler_doubts(tree: xr.DataTree, diagnostics: pd.DataFrame) -> list[Doubt]:
    """``diagnostics`` has ``r_hat``, ``ess`` and ``sd`` for each sampled element."""
    doubts = _divergences(tree)
    r_hat = diagnostics["r_hat"].dropna().sort_values(ascending=False)
    if len(high := r_hat[r_hat > _HIGH_R_HAT]):
        message = (
            f"R-hat is above {_HIGH_R_HAT} for {listing(high.index, 4)} (up to "
            f"{high.iloc[0]:.3f}): the chains do not agree. Run them longer, or reparameterise."
        )
        doubts.append(Doubt(message, high.iloc[0] > _FAILED_R_HAT))
    ess = diagnostics["ess"].dropna().sort_values()
    if len(low := ess[ess < _LOW_ESS]):
        message = (
            f"The effective sample size is under {_LOW_ESS} for {listing(low.index, 4)} (down to "
            f"{low.iloc[0]:.0f}), too few for reliable means and intervals. Take more draws."
        )
        doubts.append(Doubt(message, low.iloc[0] < _FAILED_ESS))
    if not (diagnostics["sd"] > 0).any():
        doubts.append(Doubt("All the draws are the same: the sampler never moved.", True))
    return doubts


def _divergences(tree: xr.DataTree) -> list[Doubt]:
    stats = tree.children.get("sample_stats")
    if stats is None or "diverging" not in stats.data_vars:
        return []
    diverging = stats["diverging"].to_numpy().astype(bool)
    if not (count := int(diverging.sum())):
        return []
    message = (
        f"The sampler had {counted(count, 'divergence')} in {diverging.size:,} draws, so it may "
        "have missed part of the posterior. Raise target_accept, or reparameterise."
    )
    return [Doubt(message, count > _FAILED_DIVERGENCES * diverging.size)]
