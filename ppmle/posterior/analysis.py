"""Everything in a comparison that needs the model: the MAP, the refits and the joint checks."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.arrays import Array, Mask, Matrix
from ppmle.fitting.quantities.selection import Selection
from ppmle.posterior.draws import montecarlo
from ppmle.posterior.draws.agreement import contradicted
from ppmle.posterior.draws.health import Doubt
from ppmle.posterior.draws.provenance import prior_settings
from ppmle.posterior.draws.switching import mirrored
from ppmle.posterior.joint import joint_check, power_scaling
from ppmle.posterior.priors.attribution import Attribution, attribute
from ppmle.posterior.priors.baseline import Baseline, Unavailable, other_baseline
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.priors.modes import coordinate_names
from ppmle.posterior.priors.worth import prior_worth
from ppmle.posterior.result import JointCheck
from ppmle.text.wording import listing

# The likelihood is evaluated at this many draws, or at fewer where rows times draws is too much.
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_WORK = 4000, 400, 4e7
# An integral over random effects costs about as much as this many more rows.
_INTEGRAL = 40_000
_ABOVE_MAXIMUM = 0.01


@dataclass(frozen=True, eq=False)
class Posterior:
    """One posterior. Its ``model`` is the one that the user named or that was sampled, if any."""

    tree: xr.DataTree
    samples: xr.Dataset
    # With axes (chain, draw, element): all the fit's parameters, and the rows of the table.
    parameters: Array
    rows: Array
    model: pm.Model | None


@dataclass(eq=False)
class Analysis:
    """Whatever could be worked out. ``notes`` and ``doubts`` say why the rest could not."""

    attribution: Attribution
    is_mirrored: Mask
    priors: Priors | None = None
    joint: JointCheck | None = None
    worth: pd.DataFrame = field(default_factory=pd.DataFrame)
    conflict: pd.DataFrame = field(default_factory=pd.DataFrame)
    doubts: list[Doubt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def analyse(
    chosen: Selection, own: Baseline | Unavailable, posterior: Posterior, ci_prob: float, show: bool
) -> Analysis:
    found = Analysis(Attribution.unknown(chosen.size), np.zeros(chosen.fit.layout.size, bool))
    try:
        if isinstance(own, Unavailable):
            raise own
        draws = _Draws(own, posterior)
        _check_likelihood(found, draws, ci_prob)
        if posterior.model not in (None, own.problem.graph.model):
            draws = _Draws(other_baseline(chosen.fit, own, posterior.model), posterior, draws)
        _examine_priors(found, chosen, draws, show)
    except Unavailable as reason:
        found.notes.append(f"{reason} So there is no MAP, attribution, worth or conflict.")
    return found


class _Draws:
    """Some of the draws as points of a baseline, with their log-likelihoods."""

    def __init__(
        self, baseline: Baseline, posterior: Posterior, twin: "_Draws | None" = None
    ) -> None:
        self.baseline, self.posterior, self._twin = baseline, posterior, twin
        problem = baseline.problem
        cost = problem.n_rows + _INTEGRAL * bool(problem.latents.names)
        self.count: int = (
            twin.count if twin else int(np.clip(_MOST_WORK / cost, _FEWEST_DRAWS, _MOST_DRAWS))
        )
        self.points = baseline.points(montecarlo.thinned(posterior.parameters, self.count))
        self.flat = self.points.reshape(-1, problem.space.size)

    @cached_property
    def loglik(self) -> Matrix:
        if self._twin:
            return self._twin.loglik
        return np.apply_along_axis(self.baseline.problem.likelihood.value, -1, self.points)


def _check_likelihood(found: Analysis, draws: _Draws, ci_prob: float) -> None:
    baseline = draws.baseline
    found.joint = joint_check(baseline, draws.loglik, ci_prob)
    found.is_mirrored = mirrored(baseline, draws.flat, draws.loglik.ravel())
    if found.is_mirrored.any():
        names = listing(np.array(baseline.layout.labels)[found.is_mirrored], 4)
        message = (
            f"The labels switch: some or all draws of {names} lie around a mirror image of the "
            "MLE that has the same likelihood, so their means cannot be compared with it. Break "
            "the symmetry in the model, as transform=pm.distributions.transforms.ordered does."
        )
        found.doubts.append(Doubt(message, is_fatal=True))
    inside = [baseline.problem.box.contains(x) for x in draws.flat]
    gain = np.max(draws.loglik.ravel()[inside], initial=-np.inf) - baseline.solution.loglik
    if gain > _ABOVE_MAXIMUM:
        message = (
            f"A draw has a log-likelihood {gain:.3g} above the fit's, so the fit is only a local "
            "maximum. Fit again with more starts=, or with initvals= from the posterior."
        )
        found.doubts.append(Doubt(message))


def _examine_priors(found: Analysis, chosen: Selection, draws: _Draws, show: bool) -> None:
    baseline, posterior = draws.baseline, draws.posterior
    problem = baseline.problem
    priors = Priors(problem, posterior.samples, prior_settings(problem.graph, posterior.tree))
    _check_priors(found, priors, draws)
    if priors.held:
        found.notes.append(
            f"The MAP, attribution and worth hold {listing(priors.held)} at the posterior median, "
            "since only the priors depend on it."
        )
    logprior = np.apply_along_axis(priors.value, -1, draws.points)
    height = np.nan_to_num(draws.loglik + logprior, nan=-np.inf, posinf=-np.inf)
    typical = draws.flat[np.argsort(height, axis=None)[int(0.9 * height.size)]]
    sd = posterior.rows.std(axis=(0, 1), ddof=1)
    found.priors = priors
    found.attribution = attribute(chosen, baseline, priors, typical, sd, show)
    found.notes += found.attribution.notes
    if runaway := found.attribution.runaway:
        message = (
            f"The posterior is improper: its density keeps rising as {listing(runaway)} runs off "
            "to infinity, so no sampler can draw from it. Give that a proper prior."
        )
        found.doubts.append(Doubt(message, is_fatal=True))
    if found.is_mirrored.any():
        return
    found.worth = prior_worth(baseline, priors, draws.flat)
    if not priors.held:
        rows = montecarlo.thinned(posterior.rows, draws.count)
        found.conflict = power_scaling(rows, chosen.labels, draws.loglik, logprior)


def _check_priors(found: Analysis, priors: Priors, draws: _Draws) -> None:
    """Raises ``Unavailable`` if the draws are not from these priors, and nobody said they are."""
    points = montecarlo.thinned(draws.points, max(draws.count // 2, _FEWEST_DRAWS))
    if found.is_mirrored.any() or not (off := contradicted(draws.baseline, priors, points)).any():
        return
    names = listing(coordinate_names(draws.baseline.problem, np.flatnonzero(off)), 4)
    opening = f"The draws of {names} do not follow this model's posterior"
    if draws.posterior.model is not None:
        found.doubts.append(
            Doubt(f"{opening}: they are approximate, unconverged, or from another model.")
        )
        return
    found.doubts.append(
        Doubt(
            f"{opening}. They come from other priors or predictors, or from an approximate or "
            "unconverged sampler. Pass the model that was sampled as model=."
        )
    )
    raise Unavailable("The posterior's priors are not known.")
