"""How many observations each prior is worth, from its share of the posterior's curvature."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.linalg import orth

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.model.priors import variables_in
from ppmle.model.response.declared import data_terms, trials
from ppmle.posterior.draws.scales import Unconstrained
from ppmle.posterior.priors.baseline import Baseline
from ppmle.posterior.priors.factors import Factor, Priors
from ppmle.problem.problem import Problem

_MOST_DIRECTIONS = 20
_MOST_SCORES = 2e7
# One standard deviation costs a bell-shaped log density 1/2 each way. Outside this range the
# straight step has left a curved ridge, and says nothing of the posterior's width.
_CREDIBLE_BEND = (2 / 3, 3 / 2)


def prior_worth(baseline: Baseline, priors: Priors, points: Matrix) -> pd.DataFrame:
    """A row for each prior. ``points`` are the draws, as coordinates."""
    problem, scale = baseline.problem, Unconstrained(baseline.problem)
    discrete = problem.space.discrete
    u = np.array([scale.forward(x) for x in points])
    u[:, discrete] = scale.forward(problem.box.interior(np.round(np.median(points, 0))))[discrete]
    u = u[np.isfinite(u).all(axis=1)]
    shares = np.array([_share(priors, factor, scale, u) for factor in priors.factors])
    counts = _informative_counts(problem, priors, points[len(points) // 2])
    with np.errstate(all="ignore"):
        observations = np.where(shares >= 1, np.inf, counts * shares / (1 - shares))
    # No number of observations like these tells what the likelihood leaves open.
    is_open = np.isnan(baseline.solution.limit)
    for k, factor in enumerate(priors.factors):
        if is_open[factor.coordinates].all() and not factor.is_level and shares[k] > 0:
            observations[k] = np.inf
    labels = [factor.label for factor in priors.factors]
    return pd.DataFrame({"observations": observations, "share": np.minimum(shares, 1)}, labels)


def _share(priors: Priors, factor: Factor, scale: Unconstrained, u: Matrix) -> float:
    """The prior's part of the fall in log density over one posterior standard deviation."""
    if len(u) < 2 or not (directions := _directions(u, _features(priors, factor, scale, u))).size:
        return np.nan
    owned = factor.coordinates if factor.is_declared else factor.coordinates[:0]
    continuous = ~priors.problem.space.discrete

    def bends(density: Callable[[Vector], float], jacobian: Indices) -> Vector:
        def height(position: Vector) -> float:
            x = scale.backward(position)
            return density(x) + scale.log_jacobian(x)[jacobian].sum()

        centre = u.mean(axis=0)
        sides = [height(centre + step) + height(centre - step) for step in directions]
        return 2 * height(centre) - np.array(sides)

    with np.errstate(all="ignore"):
        own = bends(factor.density.value, owned)
        whole = bends(priors.posterior.value, np.flatnonzero(continuous))
        whole = np.where((_CREDIBLE_BEND[0] < whole) & (whole < _CREDIBLE_BEND[1]), whole, 1.0)
        share = own.sum() / whole.sum()
    return float(np.round(share, 12)) + 0.0 if np.isfinite(share) else np.nan


def _features(priors: Priors, factor: Factor, scale: Unconstrained, u: Matrix) -> Matrix:
    """What the prior restrains: its own coordinates, or the mixtures that its slopes follow."""
    term, problem = factor.density.term, priors.problem
    if factor.is_level or (factor.is_declared and variables_in(term, problem.space) == [term.name]):
        return u[:, factor.coordinates]
    slopes = np.array([factor.density.score(scale.backward(row)) for row in u])
    slopes = slopes[:, factor.coordinates]
    is_usable = np.isfinite(slopes).all() and np.ptp(slopes, axis=0).any()
    return slopes if is_usable else u[:, factor.coordinates]


def _directions(u: Matrix, features: Matrix) -> Matrix:
    """Steps of one standard deviation in the features, with all coordinates following suit."""
    moving = features[:, np.ptp(features, axis=0) > 0]
    if not moving.size:
        return np.zeros((0, u.shape[1]))
    whitened = orth((moving - moving.mean(axis=0)) / moving.std(axis=0), rcond=1e-9)
    kept = whitened[:, :: max(1, whitened.shape[1] // _MOST_DIRECTIONS)]
    return kept.T @ (u - u.mean(axis=0)) / np.sqrt(len(u) - 1)


def _informative_counts(problem: Problem, priors: Priors, x: Vector) -> Vector:
    """For each prior, the observations whose density depends on its parameters."""
    graph = problem.graph
    if problem.nobs is None:
        return np.full(len(priors.factors), np.nan)
    terms = data_terms(graph)
    sizes = np.concatenate([trials(term, graph) for term in terms])
    total = sizes.sum() if sizes.size == problem.nobs else problem.nobs
    counts = np.full(len(priors.factors), float(total))
    is_by_row = sizes.size == problem.nobs and not problem.latents.names
    if is_by_row and sizes.size * x.size <= _MOST_SCORES:
        with suppress(ModelError):
            matters = problem.likelihood.scores(x) != 0
            own = np.array([sizes @ matters[:, f.coordinates].any(axis=1) for f in priors.factors])
            counts = np.where(own > 0, own, counts)
    return counts
