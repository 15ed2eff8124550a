"""Vuong's (1989) test of which of two models is nearer the truth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr

from ppmle.arrays import Array, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.cluster import one_way_clusters
from ppmle.fitting.covariance.scores import row_scores
from ppmle.fitting.result import Fit
from ppmle.inference.comparable import on_common_quadrature, require_comparable_fits
from ppmle.model.response.declared import data_terms
from ppmle.problem.problem import Problem
from ppmle.problem.rows.groups import cluster_sums

_LEVEL = 0.05  # The level at which the printed verdict is drawn.
# If the rows' differences in log-likelihood vary by less, the two fits are one distribution.
_NO_VARIANCE = 1e-14


@dataclass(frozen=True, repr=False)
class VuongTest:
    """Vuong's two steps: whether the fits can be told apart, and then which is better.

    Attributes:
        statistic: Standard normal if the models are equally near the truth; positive favours
            the first.
        pvalue: The larger of the two steps' p-values, so that it is valid whether the models are
            separate or overlap.
        normal_pvalue: The two-sided p-value of ``statistic`` alone.
        variance_pvalue: The p-value of the hypothesis that the two fits are the same distribution.
        correction: The criterion whose penalty for parameters was applied, if any.
    """

    statistic: float
    pvalue: float
    normal_pvalue: float
    variance_pvalue: float
    correction: str | None

    def __repr__(self) -> str:
        if not self.variance_pvalue < _LEVEL:
            verdict = "The data cannot tell the two fits apart. If they are nested, use lr_test."
        elif not self.pvalue < _LEVEL:
            verdict = "The two fits differ, but neither is clearly nearer the truth."
        else:
            verdict = f"The {'first' if self.statistic > 0 else 'second'} fit is nearer the truth."
        corrected = f", corrected as {self.correction.upper()} is" if self.correction else ""
        numbers = (
            f"statistic {self.statistic:.6g}, p-value {self.pvalue:.4g} "
            f"(normal {self.normal_pvalue:.4g}, variance {self.variance_pvalue:.4g})"
        )
        return f"Vuong's test{corrected}\n{numbers}\n{verdict}"


def vuong_test(first: Fit, second: Fit, *, correction: str | None = None) -> VuongTest:
    """Test whether two models that are not nested are equally near the truth.

    Args:
        first: A fit. If it has the ``"cluster"`` covariance, its clusters are the units.
        second: A fit of the same observations, in the same order.
        correction: ``"aic"`` or ``"bic"`` penalises each model's parameters as that criterion does.

    Returns:
        The test. A positive statistic favours the first fit.

    Raises:
        ModelError: The fits are of different data, or have no term for each observation.
    """
    if correction not in (None, "aic", "bic"):
        raise ModelError(f"correction must be None, 'aic' or 'bic', not {correction!r}.")
    require_comparable_fits({"the first fit": first, "the second fit": second})
    first, second = on_common_quadrature([first, second])[0]
    differences, scores, counts = _units(first, second)
    centred = differences - np.average(differences, weights=counts)
    if (spread := float(counts @ centred**2)) < _NO_VARIANCE * counts.sum():
        return VuongTest(np.nan, 1.0, np.nan, 1.0, correction)
    penalty = {None: 0.0, "aic": 1.0, "bic": np.log(first.nobs or 1) / 2}[correction]
    gain = counts @ differences - penalty * (first.n_params - second.n_params)
    statistic = float(gain / np.sqrt(spread))
    signs = np.repeat([1, -1], [own.shape[1] for own in scores])
    joint = np.hstack(scores)
    weights = np.linalg.eigvals(joint.T @ (joint * counts[:, None]) * signs).real ** 2
    normal, variance = float(2 * ndtr(-abs(statistic))), _weighted_chi2_tail(spread, weights)
    return VuongTest(statistic, max(normal, variance), normal, variance, correction)


def _units(first: Fit, second: Fit) -> tuple[Vector, list[Matrix], Vector]:
    """For each independent unit: the difference in log-likelihood, both scores, and its count."""
    solved = [fit.require_model("Vuong's test") for fit in (first, second)]
    if "hac" in (first.cov_kind, second.cov_kind):
        raise ModelError("Vuong's test needs independent rows or clusters, which HAC fits lack.")
    rows = [row_scores(p, s.point, s.cov_factor) for p, s in solved]
    orders = [(*_order(p), counts) for (p, _), (_, counts) in zip(solved, rows, strict=True)]
    if not all(map(np.array_equal, *orders)):
        raise ModelError(
            "Vuong's test pairs the two fits row by row, so both need the same observations in "
            "the same order, with the same weights and the same groups for any random effects."
        )
    scores, counts = [own for own, _ in rows], rows[0][1]
    ours, theirs = (np.where(counts > 0, p.likelihood.pointwise(s.point), 0) for p, s in solved)
    clustered = next((fit for fit in (first, second) if fit.cov_kind == "cluster"), None)
    if clustered is None:
        return ours - theirs, scores, counts
    problem, groups = clustered.require_model("Vuong's test")[0], clustered.cov_options["groups"]
    refusal = "Vuong's test takes clusters in one way only."
    codes, present = one_way_clusters(problem, groups, counts, refusal)
    sums = [cluster_sums(values, counts, codes) for values in (ours - theirs, *scores)]
    return sums[0], sums[1:], present


def _order(problem: Problem) -> tuple[Array, Array]:
    graph, rows = problem.graph, problem.likelihood.row_of_observation
    seen = [np.ravel(graph.data[t.observed]) for t in data_terms(graph) if t.observed is not None]
    return np.concatenate([np.empty(0), *seen]), np.empty(0) if rows is None else rows


def _weighted_chi2_tail(value: float, weights: Vector) -> float:
    """P(Σ w χ²₁ > value), from the chi-square with the same three moments."""
    mean, second, third = (float(np.sum(weights**k)) for k in (1, 2, 3))
    if not third > 0:
        return 0.0
    df = second**3 / third**2
    return float(chdtrc(df, max(df + (value - mean) * np.sqrt(df / second), 0.0)))
