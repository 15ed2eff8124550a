"""The finding for one vector of coefficients, and its words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppmle.arrays import Vector

_NEGLIGIBLE_SHRINKAGE = 0.05  # Monte Carlo error and a skewed likelihood can account for this much.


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
        moved = f"hardly shrank from {source}"
    elif share > 0:
        moved = f"shrank by {share:.0%} as a whole, from {source} towards {target}"
    else:
        moved = f"lie {-share:.0%} further from {target}, as a whole, than {source}"
    if not lacking:
        return f"The {subject} {moved}.{counts}"
    verb, counts = "has" if lacking == 1 else "have", counts.replace("they", f"all {size:,}")
    return (
        f"On the data alone {lacking:,} of the {subject} {verb} no {estimate}, because "
        f"{obstacle}; the rest {moved}.{counts}"
    )
