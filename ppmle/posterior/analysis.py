"""The checks of a posterior that need the model, and its mode, its priors' worth and the like."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.fitting.quantities.selection import Selection
from ppmle.posterior.draws.diagnostics import Doubt, thinned
from ppmle.posterior.draws.stein import fails_stein_test
from ppmle.posterior.joint import joint_check, power_scaling, switched_labels
from ppmle.posterior.priors.baseline import Baseline, Unavailable, coordinate_names
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.priors.mode import posterior_mode
from ppmle.posterior.priors.worth import prior_worth
from ppmle.posterior.quantities import estimates_at
from ppmle.posterior.result import JointCheck
from ppmle.posterior.sample import Sampler
from ppmle.text.wording import listing
from ppmle.tolerances import NEAR_TOP_LOGLIK

# The number of draws at which the likelihood is evaluated lies in this range.
_FEWEST_DRAWS, _MOST_DRAWS = 400, 4000
_MOST_WORK = 4e7  # Within it, their cost in rows is kept below this.
# The search for the MAP starts from the draw at this quantile of the posterior density.
_TYPICAL_QUANTILE = 0.9
_ONE_COPY = 0.9  # Draws are of one copy of the maximum if this share of them lies nearest to it.


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    """One posterior.

    Attributes:
        tree: As it was given or sampled.
        parameters: All the fit's parameters, with axes (chain, draw, element).
        rows: The same for the rows of the table.
        priors: Those that it is taken to have, or why they cannot be evaluated.
        is_named: Whether the user said so, or it was sampled with them.
        is_sampled: Whether the comparison made it.
    """

    tree: xr.DataTree
    parameters: Array
    rows: Array
    priors: Priors | Unavailable
    is_named: bool
    is_sampled: bool


@dataclass(eq=False)
class Analysis:
    """Whatever could be worked out. ``notes`` and ``doubts`` say why the rest could not."""

    mode: Vector
    # The parameters that the draws label otherwise than the fit does.
    is_switched: Mask
    # The copy of the maximum that the draws lie around, and those of them that do.
    kept: Mask
    copy: int = 0
    priors: Priors | None = None
    joint: JointCheck | None = None
    worth: pd.DataFrame = field(default_factory=pd.DataFrame)
    conflict: pd.DataFrame = field(default_factory=pd.DataFrame)
    doubts: list[Doubt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _Evaluated:
    """About ``count`` of the draws as coordinates, and their log-likelihoods, chain by chain."""

    count: int
    points: Array
    loglik: Matrix

    @property
    def flat(self) -> Matrix:
        return self.points.reshape(-1, self.points.shape[-1])


def analyse(chosen: Selection, sampler: Sampler, given: PosteriorDraws, ci_prob: float) -> Analysis:
    every = np.ones(given.rows.shape[0] * given.rows.shape[1], dtype=bool)
    found = Analysis(np.full(chosen.size, np.nan), np.zeros(chosen.fit.layout.size, bool), every)
    try:
        baseline, pool = sampler.baseline, sampler.pool
        count = int(np.clip(_MOST_WORK / pool.cost, _FEWEST_DRAWS, _MOST_DRAWS))
        points = baseline.points(thinned(given.parameters, count))
        loglik = pool.evaluate(points.reshape(-1, points.shape[-1])).reshape(points.shape[:2])
        draws = _Evaluated(count, points, loglik)
        found.joint = joint_check(baseline, draws.loglik, ci_prob)
        _find_copy(found, baseline, given, draws)
        _check_maximum(found, baseline, draws)
        if isinstance(priors := given.priors, Unavailable):
            raise priors
        priors.require_density()
        if not (given.is_sampled or any(doubt.is_fatal for doubt in found.doubts)):
            _check_priors(found, priors, draws, given.is_named)
        _examine_priors(found, chosen, priors, draws, given.rows)
    except Unavailable as reason:
        found.notes.append(f"{reason} So there is no MAP, attribution, worth or conflict.")
    return found


def _find_copy(
    found: Analysis, baseline: Baseline, given: PosteriorDraws, draws: _Evaluated
) -> None:
    copies, share = baseline.copies, 1.0
    if len(copies) > 1:
        points = baseline.points(given.parameters)
        nearest = copies.nearest(points.reshape(-1, points.shape[-1]))
        found.copy = int(np.bincount(nearest).argmax())
        found.kept, share = nearest == found.copy, np.mean(nearest == found.copy)
        own = baseline.natural(copies.points[0])
        for k in np.unique(nearest) if share < _ONE_COPY else [found.copy]:
            found.is_switched |= ~np.isclose(baseline.natural(copies.points[k]), own, atol=0)
    elif not given.is_sampled:
        # The draws may show a symmetry that no swap or change of sign gives.
        found.is_switched = switched_labels(baseline, draws.flat, draws.loglik.ravel())
        share = 0.0
    if not (names := listing(np.array(baseline.layout.labels)[found.is_switched], 4)):
        return
    if share < _ONE_COPY:
        message = (
            f"The labels switch: the draws of {names} lie around mirror images of the MLE that "
            "have the same likelihood, so they cannot be compared with it. Break the symmetry in "
            "the model, as transform=pm.distributions.transforms.ordered does."
        )
        found.doubts.append(Doubt(message, is_fatal=True))
    else:
        found.notes.append(
            f"The draws of {names} lie around a mirror image of the MLE, with other labels or "
            "signs. The priors are judged there, and those rows have no shift from the MLE."
        )


def _check_maximum(found: Analysis, baseline: Baseline, draws: _Evaluated) -> None:
    box = baseline.problem.box
    inside = ((box.lower <= draws.flat) & (draws.flat <= box.upper)).all(axis=1)
    best = draws.flat[np.argmax(np.where(inside, draws.loglik.ravel(), -np.inf))]
    # The draws may have been evaluated by a finer rule than the fit's.
    gain = baseline.problem.likelihood.value(best) - baseline.solution.loglik
    if inside.any() and gain > NEAR_TOP_LOGLIK:
        message = (
            f"A draw has a log-likelihood {gain:.3g} above the fit's, so the fit is only a local "
            "maximum. Fit again with more starts=, or with initvals= from the posterior."
        )
        found.doubts.append(Doubt(message))


def _examine_priors(
    found: Analysis, chosen: Selection, priors: Priors, draws: _Evaluated, rows: Array
) -> None:
    if priors.hyperparameters:
        found.notes.append(
            f"The MAP, attribution and worth hold {listing(priors.hyperparameters)} at the "
            "posterior median, since only the priors depend on it."
        )
    logprior = priors.values(draws.flat).reshape(draws.loglik.shape)
    density = np.nan_to_num(draws.loglik + logprior, nan=-np.inf, posinf=-np.inf)
    typical = draws.flat[np.argsort(density, axis=None)[int(_TYPICAL_QUANTILE * density.size)]]
    mode, notes = posterior_mode(priors, typical, is_relabelled=found.copy > 0)
    found.priors, found.mode = priors, estimates_at(chosen, priors.baseline, mode)
    found.notes += notes
    if improper := coordinate_names(
        priors.problem, np.flatnonzero(np.isinf(mode.limit) if mode else [])
    ):
        message = (
            f"The posterior is improper: its density keeps rising as {listing(improper)} runs off "
            "to infinity, so no sampler can draw from it. Give that a proper prior."
        )
        found.doubts.append(Doubt(message, is_fatal=True))
    if any(doubt.is_fatal for doubt in found.doubts):
        return
    found.worth = prior_worth(priors, draws.flat)
    if not priors.hyperparameters:
        rows = thinned(rows, draws.count)
        found.conflict = power_scaling(rows, chosen.labels, draws.loglik, logprior)


def _check_priors(found: Analysis, priors: Priors, draws: _Evaluated, is_named: bool) -> None:
    """Raises ``Unavailable`` if the draws are not from these priors, unless the user named them."""
    points = thinned(draws.points, max(draws.count // 2, _FEWEST_DRAWS))
    if not (off := fails_stein_test(priors, points)).any():
        return
    names = listing(coordinate_names(priors.problem, np.flatnonzero(off)), 4)
    cause = (
        ": they are approximate, unconverged, or from another model."
        if is_named
        else ". They come from other priors or predictors, or from an approximate or unconverged "
        "sampler. Pass the model that was sampled as model=."
    )
    found.doubts.append(Doubt(f"The draws of {names} do not follow this model's posterior{cause}"))
    if not is_named:
        raise Unavailable("The posterior's priors are not known.")
