"""Everything in a comparison that needs the model: the MAP, the refits and the joint checks."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.arrays import Array, Mask, Matrix
from ppmle.fitting.quantities.selection import Selection
from ppmle.posterior.draws.diagnostics import Doubt, thinned
from ppmle.posterior.draws.stein import fails_stein_test
from ppmle.posterior.joint import joint_check, power_scaling, switched_labels
from ppmle.posterior.priors.attribution import Attribution, attribute, coordinate_names
from ppmle.posterior.priors.baseline import Baseline, Unavailable, other_baseline
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.priors.worth import prior_worth
from ppmle.posterior.result import JointCheck
from ppmle.text.wording import listing
from ppmle.tolerances import NEAR_TOP_LOGLIK

# The number of draws at which the likelihood is evaluated lies in this range.
_FEWEST_DRAWS, _MOST_DRAWS = 400, 4000
_MOST_WORK = 4e7  # Within it, rows times draws is kept below this.
# An integral over random effects costs about as much as this many more rows.
_INTEGRAL_ROWS = 40_000
# The search for the MAP starts from the draw at this quantile of the posterior density.
_TYPICAL_QUANTILE = 0.9


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    """One posterior. Its ``model`` is the one that the user named or that was sampled, if any."""

    tree: xr.DataTree
    # With axes (chain, draw, element): all the fit's parameters, and the rows of the table.
    parameters: Array
    rows: Array
    model: pm.Model | None


@dataclass(eq=False)
class Analysis:
    """Whatever could be worked out. ``notes`` and ``doubts`` say why the rest could not."""

    attribution: Attribution
    is_switched: Mask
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


def analyse(
    chosen: Selection,
    own: Baseline | Unavailable,
    given: PosteriorDraws,
    ci_prob: float,
    show: bool,
) -> Analysis:
    unknown = Attribution(np.full(chosen.size, np.nan), [""] * chosen.size)
    found = Analysis(unknown, np.zeros(chosen.fit.layout.size, bool))
    try:
        if isinstance(own, Unavailable):
            raise own
        baseline, problem = own, own.problem
        cost = problem.n_rows + (_INTEGRAL_ROWS if problem.latents.names else 0)
        count = int(np.clip(_MOST_WORK / cost, _FEWEST_DRAWS, _MOST_DRAWS))
        natural = thinned(given.parameters, count)
        points = own.points(natural)
        draws = _Evaluated(count, points, np.apply_along_axis(problem.likelihood.value, -1, points))
        _check_likelihood(found, own, draws, ci_prob)
        if given.model not in (None, problem.graph.model):
            baseline = other_baseline(chosen.fit, own, given.model)
            draws = replace(draws, points=baseline.points(natural))
        priors = Priors(baseline, given.tree)
        _check_priors(found, priors, draws, is_named=given.model is not None)
        _examine_priors(found, chosen, priors, draws, given.rows, show)
    except Unavailable as reason:
        found.notes.append(f"{reason} So there is no MAP, attribution, worth or conflict.")
    return found


def _check_likelihood(
    found: Analysis, baseline: Baseline, draws: _Evaluated, ci_prob: float
) -> None:
    found.joint = joint_check(baseline, draws.loglik, ci_prob)
    found.is_switched = switched_labels(baseline, draws.flat, draws.loglik.ravel())
    if found.is_switched.any():
        names = listing(np.array(baseline.layout.labels)[found.is_switched], 4)
        message = (
            f"The labels switch: some or all draws of {names} lie around a mirror image of the "
            "MLE that has the same likelihood, so their means cannot be compared with it. Break "
            "the symmetry in the model, as transform=pm.distributions.transforms.ordered does."
        )
        found.doubts.append(Doubt(message, is_fatal=True))
    inside = [baseline.problem.box.contains(x) for x in draws.flat]
    gain = np.max(draws.loglik.ravel()[inside], initial=-np.inf) - baseline.solution.loglik
    if gain > NEAR_TOP_LOGLIK:
        message = (
            f"A draw has a log-likelihood {gain:.3g} above the fit's, so the fit is only a local "
            "maximum. Fit again with more starts=, or with initvals= from the posterior."
        )
        found.doubts.append(Doubt(message))


def _examine_priors(
    found: Analysis, chosen: Selection, priors: Priors, draws: _Evaluated, rows: Array, show: bool
) -> None:
    if priors.hyperparameters:
        found.notes.append(
            f"The MAP, attribution and worth hold {listing(priors.hyperparameters)} at the "
            "posterior median, since only the priors depend on it."
        )
    logprior = np.apply_along_axis(priors.value, -1, draws.points)
    density = np.nan_to_num(draws.loglik + logprior, nan=-np.inf, posinf=-np.inf)
    typical = draws.flat[np.argsort(density, axis=None)[int(_TYPICAL_QUANTILE * density.size)]]
    found.priors = priors
    found.attribution = attribute(chosen, priors, typical, rows.std(axis=(0, 1), ddof=1), show)
    found.notes += found.attribution.notes
    if improper := found.attribution.improper:
        message = (
            f"The posterior is improper: its density keeps rising as {listing(improper)} runs off "
            "to infinity, so no sampler can draw from it. Give that a proper prior."
        )
        found.doubts.append(Doubt(message, is_fatal=True))
    if found.is_switched.any():
        return
    found.worth = prior_worth(priors, draws.flat)
    if not priors.hyperparameters:
        rows = thinned(rows, draws.count)
        found.conflict = power_scaling(rows, chosen.labels, draws.loglik, logprior)


def _check_priors(found: Analysis, priors: Priors, draws: _Evaluated, is_named: bool) -> None:
    """Raises ``Unavailable`` if the draws are not from these priors, unless the user named them."""
    points = thinned(draws.points, max(draws.count // 2, _FEWEST_DRAWS))
    if found.is_switched.any() or not (off := fails_stein_test(priors, points)).any():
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
