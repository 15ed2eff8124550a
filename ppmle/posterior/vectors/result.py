"""The finding for one vector of coefficients, and its words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppmle.arrays import Vector

_NEGLIGIBLE_SHRINKAGE = 0.05  # Monte Carlo error and a skewed likelihood can account for this much.
_UNEVEN = 0.3  # The smaller half gets a mention if it shrank by this much more than the whole.


@dataclass(frozen=True, eq=False)
class VectorShrinkage:
    """What a posterior made of a vector of coefficients, as a whole.

    Attributes:
        name: The vector's, or ``"coefficients"`` if the model gives it none.
        table: A row for each element, with ``mle``, ``se``, the Wald limits ``mle_lower`` and
            ``mle_upper``, ``median``, ``post_lower`` and ``post_upper``. The MLE is the unpooled
            one, and NaN where none exists.
        shrinkage: The share by which the medians lie nearer the prior's centre than the MLEs do.
            Each distance is in standard errors, so that units do not matter.
        effective_parameters: How many free parameters the vector counts as: its part of the trace
            of the information times the posterior's covariance.
        size: The number of its elements.
        is_pooled: Whether its scale is free, so that the fit does not estimate it freely.
        message: The finding, in a sentence or two.
    """

    name: str
    table: pd.DataFrame
    shrinkage: float
    effective_parameters: float
    size: int
    is_pooled: bool
    message: str


def shrinkage_of(table: pd.DataFrame, centre: Vector) -> float:
    """The ``shrinkage`` of the rows that have standard errors."""
    mle, median, se = table[["mle", "median", "se"]].to_numpy().T
    known = se > 0
    before, after = (np.linalg.norm((x - centre)[known] / se[known]) for x in (mle, median))
    return float(1 - after / before) if before > 0 else np.nan


def _shrinkage_of_smaller(table: pd.DataFrame, centre: Vector) -> float:
    """A horseshoe leaves the large coefficients alone, and they make up most of the whole."""
    distance = (table["mle"] - centre).abs() / table["se"].where(table["se"] > 0)
    is_small = (distance <= distance.median()).to_numpy() if distance.notna().any() else []
    return shrinkage_of(table[is_small], centre[is_small]) if any(is_small) else np.nan


def message_of(finding: VectorShrinkage, obstacle: str, centre: Vector) -> str:
    size, effective = finding.size, finding.effective_parameters
    is_unnamed = finding.name.startswith("coefficients")
    subject = f"{size:,} coefficients" + ("" if is_unnamed else f" in {finding.name}")
    estimate = "unpooled estimate" if finding.is_pooled else "estimate"
    counts = ""
    if np.isfinite(effective):
        digits = 1 if effective < 10 else 0
        counts = f" With the prior, they count as {effective:,.{digits}f} free parameters."
    lacking = int(finding.table["mle"].isna().sum())
    if lacking == size:
        return f"On the data alone the {subject} have no {estimate}s, because {obstacle}.{counts}"
    source = f"their {estimate}s" if finding.is_pooled else "their estimates on the data alone"
    target = "the centre of their prior" if centre.any() else "zero"
    if np.isnan(share := finding.shrinkage):
        moved = "have no standard errors by which to measure how far they shrank"
    elif abs(share) < _NEGLIGIBLE_SHRINKAGE:
        moved = f"hardly shrank as a whole from {source}"
    elif share > 0:
        moved = f"shrank by {share:.0%} as a whole, from {source} towards {target}"
    else:
        moved = f"lie {-share:.0%} further from {target}, as a whole, than {source}"
    if (of_smaller := _shrinkage_of_smaller(finding.table, centre)) > max(share, 0) + _UNEVEN:
        moved += f", though the half nearest {target} shrank by {of_smaller:.0%}"
    if not lacking:
        return f"The {subject} {moved}.{counts}"
    verb, counts = "has" if lacking == 1 else "have", counts.replace("they", f"all {size:,}")
    return (
        f"On the data alone {lacking:,} of the {subject} {verb} no {estimate}, because "
        f"{obstacle}; the rest {moved}.{counts}"
    )
