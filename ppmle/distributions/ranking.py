"""Fits several distributions to one sample, and ranks them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ppmle.display.plots.canvas import PlotCollection
from ppmle.distributions import plots
from ppmle.distributions.empirical import EmpiricalCdf, empirical
from ppmle.distributions.family import Family
from ppmle.distributions.fit import choose_family, fit_family
from ppmle.distributions.fitted import FittedDistribution
from ppmle.distributions.sample import Sample, read_sample
from ppmle.errors import ModelError, PpmleError, collected_warnings
from ppmle.findings import Status
from ppmle.fitting.result import Fit
from ppmle.inference.choice.criteria import criteria_of, with_akaike_weights
from ppmle.progress import progress
from ppmle.text.printout import Part, Printable
from ppmle.text.table import Table
from ppmle.text.wording import choices, listing

_CRITERIA = ("aic", "aicc", "bic")


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Printable):
    """Distributions fitted to one sample, best first.

    Attributes:
        table: For each, ``status``, ``loglik``, ``n_params``, the criteria, ``delta`` and Akaike's
            ``weight`` by the criterion that ranks, and ``ks``: the greatest distance between
            the fitted and the empirical distribution function.
        fits: The fits, by name.
        failures: Why each of the other candidates has no rank.
    """

    table: pd.DataFrame
    fits: Mapping[str, Fit]
    failures: Mapping[str, str]
    _plot_data: plots.PlotData

    @property
    def best(self) -> Fit:
        """The fit that ranks first."""
        return self.fits[self.table.index[0]]

    def plot(
        self,
        kind: str | Sequence[str] = plots.KINDS,
        *,
        top: int = 4,
        figure_kwargs: Mapping[str, Any] | None = None,
    ) -> PlotCollection:
        """Draw the best candidates against the data.

        Args:
            kind: ``"density"``, ``"qq"`` or ``"survival"``, or several. By default, all three.
            top: How many candidates to draw.
            figure_kwargs: Passed to ``matplotlib.pyplot.figure``.
        """
        best = {name: self._plot_data.fitted[name] for name in self.table.index[:top]}
        data = replace(self._plot_data, fitted=best)
        return plots.plot(data, [kind] if isinstance(kind, str) else kind, figure_kwargs)

    def _printout(self) -> list[Part]:
        irregular = {n: fit for n, fit in self.fits.items() if fit.status is not Status.converged}
        notes = [
            *(f"{name}: {fit.findings[0]}" for name, fit in irregular.items() if fit.findings),
            *(f"{name} is not ranked: {cause}" for name, cause in self.failures.items()),
        ]
        return [Table(self.table, ".3f", notes=notes)]


def rank_distributions(
    candidates: Sequence[Any] | Mapping[str, Any],
    data: Any,
    *,
    criterion: str = "aic",
    censored: Any = None,
    upper: Any = None,
    truncation: tuple[Any, Any] | None = None,
    weights: Any = None,
    progressbar: bool = True,
    **options: Any,
) -> Ranking:
    """Fit several distributions to a sample, and rank them by an information criterion.

    Args:
        candidates: A list of what ``fit_distribution`` takes, or a dict that names them. A pair
            such as ``(pm.StudentT, {"nu": 4})`` fixes parameters.
        data: The sample, as in ``fit_distribution``.
        criterion: ``"aic"``, ``"aicc"`` or ``"bic"``.
        censored: As in ``fit_distribution``.
        upper: As in ``fit_distribution``.
        truncation: As in ``fit_distribution``.
        weights: As in ``fit_distribution``.
        progressbar: Whether work that takes more than a moment shows its progress.
        **options: Passed to ``fit`` for every candidate.

    Returns:
        The table of candidates, best first, with their fits.

    Raises:
        ModelError: No candidate can be fitted, or some are discrete and others continuous.
    """
    if criterion not in _CRITERIA:
        raise ModelError(f"There is no criterion {criterion!r}. {choices(_CRITERIA)}")
    if "fixed" in options:
        raise ModelError('Fix parameters with each candidate, as in (pm.StudentT, {"nu": 4}).')
    sample = read_sample(data, censored, upper, truncation, weights)
    named = _named_candidates(candidates, options)
    is_discrete = _are_discrete({name: family for name, (family, _) in named.items()}, sample)
    fitted, failures = {}, {}
    with progress("Fitting", len(named), show=progressbar) as advance:
        for name, (family, fixed) in named.items():
            try:
                fitted[name] = _finite_fit(family, sample, fixed, options)
            except PpmleError as error:
                failures[name] = str(error)
            advance(name)
    if not fitted:
        causes = "".join(f"\n{name}: {cause}" for name, cause in failures.items())
        raise ModelError(f"No candidate can be fitted.{causes}")
    ecdf = empirical(sample, is_discrete)
    rows = [{"status": each.fit.status, **criteria_of(each.fit)} for each in fitted.values()]
    table = with_akaike_weights(pd.DataFrame(rows, list(fitted)), criterion)
    table = table.sort_values(criterion, kind="stable")
    table["ks"] = [_ks_distance(fitted[name], ecdf) for name in table.index]
    fits = {name: fitted[name].fit for name in table.index}
    return Ranking(table, fits, failures, plots.PlotData(sample, ecdf, fitted, is_discrete))


def _named_candidates(candidates: Any, options: Mapping[str, Any]) -> dict[str, tuple[Family, Any]]:
    def with_fixed(candidate: Any) -> tuple[Family, Any]:
        is_pair = isinstance(candidate, tuple) and len(candidate) == 2
        distribution, fixed = candidate if is_pair else (candidate, None)
        return choose_family(distribution, fixed, None, options), fixed

    if isinstance(candidates, Mapping):
        return {str(name): with_fixed(candidate) for name, candidate in candidates.items()}
    listed = candidates if isinstance(candidates, list | tuple) else [candidates]
    named = {}
    for family, fixed in map(with_fixed, listed):
        held = [f"{key}={value}" for key, value in (fixed or {}).items() if np.ndim(value) == 0]
        named[f"{family.name}({', '.join(held)})" if held else family.name] = family, fixed
    if len(named) < len(listed):
        raise ModelError("Two candidates have one name. Pass a dict from names to candidates.")
    return named


def _are_discrete(families: Mapping[str, Family], sample: Sample) -> bool:
    """Whether all are discrete. A probability cannot be ranked against a density."""
    has_zeros = (sample.is_exact & (sample.lower == 0)).any()
    discrete = [name for name, family in families.items() if family.support.is_discrete]
    hurdles = [name for name, f in families.items() if f.support.has_mass_at_zero and has_zeros]
    for masses in (discrete, hurdles):
        if 0 < len(masses) < len(families):
            others = [name for name in families if name not in masses]
            raise ModelError(
                f"Probabilities ({listing(masses)}) cannot be ranked against densities "
                f"({listing(others)}), which depend on the data's units."
            )
    return bool(discrete)


def _finite_fit(
    family: Family, sample: Sample, fixed: Any, options: Mapping[str, Any]
) -> FittedDistribution:
    with collected_warnings():  # The ranking shows every status.
        fitted = fit_family(family, sample, fixed, None, {**options, "progressbar": False})
    if not np.isfinite(fitted.fit.loglik):
        raise ModelError(" ".join(finding.message for finding in fitted.fit.findings))
    return fitted


def _ks_distance(fitted: FittedDistribution, ecdf: EmpiricalCdf) -> float:
    """Kolmogorov and Smirnov's: the greatest gap, just before or after a step."""
    if not ecdf.at.size:
        return np.nan
    after = np.abs(fitted.cdf(ecdf.at) - ecdf.below)
    before = np.abs(fitted.cdf(np.nextafter(ecdf.at, -np.inf)) - np.r_[0, ecdf.below[:-1]])
    is_jump = np.isin(ecdf.at, fitted.sample.lower[fitted.sample.is_exact])
    return float(np.r_[after, before[is_jump]].max())
