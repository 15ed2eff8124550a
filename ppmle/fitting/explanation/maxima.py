"""The finding that a likelihood has several maxima."""

from collections.abc import Iterator

import numpy as np

from ppmle.findings import Finding
from ppmle.fitting.explanation.diagnosis import Diagnosis
from ppmle.text.wording import counted, listing

# The most maxima of other heights that the message lists.
_MOST_LISTED = 3
# In log-likelihood: maxima this near are mirror images.
_JUST_AS_HIGH = 1e-5
# An element differs between maxima if it is this many standard errors apart.
_APART = 0.3
# Relative: without a standard error, values this near are the same.
_SAME_VALUE = 1e-6


def several_maxima(diagnosis: Diagnosis) -> Iterator[Finding]:
    if len(peaks := diagnosis.solution.peaks) < 2:
        return
    points = np.array([diagnosis.problem.space.natural(peak.point) for peak in peaks])
    apart = _APART * np.nan_to_num(diagnosis.estimates.se)
    differing = ~np.isclose(points, points[0], rtol=_SAME_VALUE, atol=apart).all(axis=0)
    others = [p for p in peaks[1:] if abs(p.loglik - peaks[0].loglik) >= _JUST_AS_HIGH]
    parts = []
    if equal := sum(abs(p.loglik - peaks[0].loglik) < _JUST_AS_HIGH for p in peaks[1:]):
        parts.append(f"{counted(equal, 'other')} just as high (a relabelling or symmetry)")
    parts += [
        f"one at {peak.loglik:.6g}" + (f" ({peak.remark}, passed over)" if peak.remark else "")
        for peak in others[:_MOST_LISTED]
    ]
    yield Finding(
        "several_maxima",
        diagnosis.labels(differing),
        f"The likelihood has several maxima. This one, at {peaks[0].loglik:.6g}, was reached "
        f"from {counted(peaks[0].count, 'start')}; others found {listing(parts)}. See "
        "fit.maxima, and search more widely with starts=.",
    )
