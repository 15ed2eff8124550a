"""The Wald test, a quadratic form in the estimates on the natural scale."""

from typing import Any

import numpy as np

from ppmle.fitting.quantities.estimates import derived_estimates
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.calibration import reference_near
from ppmle.inference.hypotheses.null import Null, null_of, tested_labels
from ppmle.inference.hypotheses.result import USE_LR, HypothesisTest, Undefined, concluded
from ppmle.inference.hypotheses.small_samples import for_clusters
from ppmle.optimize.constrained.conditions import independent_rows
from ppmle.text.wording import listing

_VANISHED_ERROR = 1e-7  # A robust error below this share of the plain one is zero but for rounding.
# The same for one direction of a robust covariance, as a share of its largest.
_SINGULAR_COVARIANCE = 1e-6
_RANK_CUTOFF = 1e-12  # Singular values of the correlations' factor that are only rounding.


def wald_test(fit: Fit, null: Any) -> HypothesisTest:
    """The Wald test: how many standard errors the estimate is from the hypothesis.

    It uses the fit's covariance, so ``Fit.with_cov`` makes it robust; with clusters the p-value is
    that of an F. It refers to the natural scale of what is restricted, and changes if the same
    hypothesis is written another way.

    Args:
        fit: The fit.
        null: The hypothesis, as in ``lr_test``.

    Returns:
        The test. If the statistic is undefined, as under separation, it is NaN with a
        ``FitWarning``.
    """
    hypothesis = null_of(fit, null)
    try:
        active = hypothesis.active_set(hypothesis.nearest)
        hypothesis.require_regular(active)
        statistic, reference = _wald(hypothesis), reference_near(hypothesis, active)
    except Undefined as reason:
        statistic, reference = np.nan, reason.reference(hypothesis.df)
    adjusted = for_clusters(hypothesis, statistic, reference)
    return concluded("Wald", hypothesis.words, statistic, reference, adjusted)


def _wald(null: Null) -> float:
    problem, solution, stated = null.alternative, null.fitted, null.stated
    own, x = null.normals(solution.point)[0], solution.point
    slopes = np.vstack([own, stated.slopes(x) * problem.box.free])
    stated = stated.keeping(independent_rows(slopes)[len(own) :])
    if len(stated) != null.df:
        raise Undefined(f"The restrictions have no independent slopes at the estimate. {USE_LR}")
    found = derived_estimates(stated.function, problem, solution, null.fit.covariance)
    gap = found.value - stated.lower
    # An estimate that lies exactly on the bound being tested adds nothing.
    counted = ~(found.is_undefined & (gap == 0) & solution.is_on_boundary)
    if (lacking := found.is_undefined & counted).any():
        labels = listing(tested_labels(stated, lacking))
        raise Undefined(f"{labels} has no standard error (see the fit's findings). {USE_LR}")
    factor = found.cov_factor[counted]
    plain = stated.function.jacobian(x, solution.cov_factor)[counted]
    scale = np.linalg.norm(factor, axis=1)
    is_singular = not (scale > _VANISHED_ERROR * np.linalg.norm(plain, axis=1)).all()
    if not is_singular and null.fit.covariance is not None and counted.any():
        # Measured against the observed covariance, ill conditioning cannot pass for singularity.
        ratios = np.linalg.svdvals(np.linalg.solve(np.linalg.qr(plain.T, mode="r").T, factor))
        is_singular = ratios.size < len(factor) or ratios[-1] < _SINGULAR_COVARIANCE * ratios[0]
    if is_singular:
        raise Undefined(
            f"The {null.fit.cov_kind} covariance of what is tested is singular, as with too few "
            "clusters."
        )
    standardised = factor / scale[:, None], gap[counted] / scale
    whitened, _, rank, _ = np.linalg.lstsq(*standardised, _RANK_CUTOFF)
    if rank < len(factor):
        raise Undefined(f"The estimate is on an edge that leaves no spread to test by. {USE_LR}")
    return float(whitened @ whitened)
