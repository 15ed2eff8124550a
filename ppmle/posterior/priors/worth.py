"""Each prior's effective sample size, from its share of the posterior's curvature."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import softmax

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.model.priors import variables_in
from ppmle.model.response.declared import data_terms, trials
from ppmle.model.support import charts
from ppmle.posterior.priors.factors import PriorFactor, Priors
from ppmle.problem.problem import Problem

# With more elements than this, or more elements × parameters × rows, a vector's prior is one row.
_MOST_FACTORS, _MOST_WORK = 300, 1e10
# A prior's curvature is measured along about this many directions at most, to save time.
_MOST_DIRECTIONS = 20
# If the rows' scores would have more entries than this, every row counts for every prior.
_MOST_SCORES = 2e7
# Standardised features are collinear if a singular value is below this share of the largest.
_COLLINEAR = 1e-9
_SHARE_DECIMALS = 12  # A share is rounded to these decimals, so a flat prior's is exactly zero.
# Over one standard deviation, a normal log density has a second difference of 1. Outside this
# range the straight step has left a curved ridge, and says nothing of the posterior's width.
_LEAST_CURVATURE, _MOST_CURVATURE = 2 / 3, 3 / 2


class _SamplerScale:
    """Maps a point ``x`` to a sampler's ``u``: log, logit, and log ratios for a simplex."""

    def __init__(self, problem: Problem) -> None:
        self._box, space = problem.box, problem.space
        simplexes = space.with_chart(charts.Simplex)
        self._simplexes = [(space.slices[p.name], p.chart.box[0].shape[-1]) for p in simplexes]

    def forward(self, x: Vector) -> Vector:
        u = self._box.unconstrain(x)
        for where, sticks in self._simplexes:
            logs = _log_cells(x[where].reshape(-1, sticks))
            u[where] = (logs[:, :-1] - logs[:, -1:]).ravel()
        return u

    def backward(self, u: Vector) -> Vector:
        x = self._box.constrain(u)
        for where, sticks in self._simplexes:
            cells = softmax(np.pad(u[where].reshape(-1, sticks), [(0, 0), (0, 1)]), axis=1)
            x[where] = charts.Simplex(cells.shape).coordinates(cells, {}).ravel()
        return x

    def log_jacobian(self, x: Vector) -> Vector:
        """Each coordinate's part of what turns a natural density into that of ``u``."""
        with np.errstate(all="ignore"):
            parts = np.log(self._box.slopes(x)[0])
        for where, sticks in self._simplexes:
            logs = _log_cells(x[where].reshape(-1, sticks))
            parts[where] = (logs[:, :-1] + logs[:, -1:] / sticks).ravel()
        return parts


def prior_worth(priors: Priors, points: Matrix) -> pd.DataFrame:
    """A row for each prior. ``points`` are the draws, as coordinates."""
    problem, scale = priors.problem, _SamplerScale(priors.problem)
    discrete, size = problem.space.discrete, problem.space.size
    factors = priors.factors(min(_MOST_FACTORS, int(_MOST_WORK / (size * (problem.n_rows + size)))))
    u = np.array([scale.forward(x) for x in points])
    u[:, discrete] = scale.forward(problem.box.interior(np.round(np.median(points, 0))))[discrete]
    u = u[np.isfinite(u).all(axis=1)]
    shares = np.array([_share(priors, factor, scale, u) for factor in factors])
    counts = _informative_counts(priors, factors, points[len(points) // 2])
    with np.errstate(all="ignore"):
        observations = np.where(shares >= 1, np.inf, counts * shares / (1 - shares))
    # No number of such observations would determine an unidentified parameter.
    is_unidentified = np.isnan(priors.baseline.solution.limit)
    for k, factor in enumerate(factors):
        if is_unidentified[factor.coordinates].all() and shares[k] > 0:
            observations[k] = np.inf
    columns = {"observations": observations, "share": np.minimum(shares, 1), "unit": _unit(problem)}
    return pd.DataFrame(columns, [factor.label for factor in factors])


def _unit(problem: Problem) -> str:
    """What is counted: where a row is a count of successes, its trials."""
    graph = problem.graph
    has_trials = any((trials(term, graph) != 1).any() for term in data_terms(graph))
    return "trials" if has_trials else "observations"


def _share(priors: Priors, factor: PriorFactor, scale: _SamplerScale, u: Matrix) -> float:
    """The prior's part of the fall in log density over one posterior standard deviation."""
    if len(u) < 2 or not (directions := _directions(u, _features(priors, factor, scale, u))).size:
        return np.nan
    owned = factor.coordinates if factor.is_declared else factor.coordinates[:0]
    centre = u.mean(axis=0)

    def curvatures(density: Callable[[Vector], float], jacobian: Indices) -> Vector:
        def log_density(position: Vector) -> float:
            x = scale.backward(position)
            return density(x) + scale.log_jacobian(x)[jacobian].sum()

        sides = [log_density(centre + step) + log_density(centre - step) for step in directions]
        return 2 * log_density(centre) - np.array(sides)

    with np.errstate(all="ignore"):
        own = curvatures(priors.density(factor).value, owned)
        whole = curvatures(priors.posterior.value, np.flatnonzero(~priors.problem.space.discrete))
        whole = np.where((whole > _LEAST_CURVATURE) & (whole < _MOST_CURVATURE), whole, 1.0)
        share = own.sum() / whole.sum()
    return float(np.round(share, _SHARE_DECIMALS)) + 0.0 if np.isfinite(share) else np.nan


def _features(priors: Priors, factor: PriorFactor, scale: _SamplerScale, u: Matrix) -> Matrix:
    """What the prior restricts: its own coordinates, or its scores if it ties several variables."""
    term, problem, density = factor.term, priors.problem, priors.density(factor)
    if factor.is_declared and variables_in(term, problem.space) == [term.name]:
        return u[:, factor.coordinates]
    scores = np.array([density.score(scale.backward(row)) for row in u])
    scores = scores[:, factor.coordinates]
    is_usable = np.isfinite(scores).all() and np.ptp(scores, axis=0).any()
    return scores if is_usable else u[:, factor.coordinates]


def _directions(u: Matrix, features: Matrix) -> Matrix:
    """Steps of one standard deviation in the features, with each coordinate regressed on them."""
    moving = features[:, np.ptp(features, axis=0) > 0]
    if not moving.size:
        return np.zeros((0, u.shape[1]))
    whitened = orth((moving - moving.mean(axis=0)) / moving.std(axis=0), rcond=_COLLINEAR)
    kept = whitened[:, :: max(1, whitened.shape[1] // _MOST_DIRECTIONS)]
    return kept.T @ (u - u.mean(axis=0)) / np.sqrt(len(u) - 1)


def _informative_counts(priors: Priors, factors: list[PriorFactor], x: Vector) -> Vector:
    """For each prior, the observations whose density depends on its parameters."""
    problem, graph = priors.problem, priors.problem.graph
    if problem.nobs is None:
        return np.full(len(factors), np.nan)
    terms = data_terms(graph)
    sizes = np.concatenate([trials(term, graph) for term in terms])
    total = sizes.sum() if sizes.size == problem.nobs else problem.nobs
    counts = np.full(len(factors), float(total))
    is_by_row = sizes.size == problem.nobs and not problem.latents.names
    if is_by_row and sizes.size * x.size <= _MOST_SCORES:
        with suppress(ModelError):
            matters = problem.likelihood.scores(x) != 0
            own = np.array([sizes @ matters[:, f.coordinates].any(axis=1) for f in factors])
            counts = np.where(own > 0, own, counts)
    return counts


def _log_cells(shares: Vector) -> Vector:
    """The logarithms of the cells of simplexes, from their stick-breaking shares."""
    with np.errstate(all="ignore"):
        left = np.pad(np.cumsum(np.log1p(-shares), axis=1), [(0, 0), (1, 0)])
        return left + np.pad(np.log(shares), [(0, 0), (0, 1)])
