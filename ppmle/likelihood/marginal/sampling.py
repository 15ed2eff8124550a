"""What a sampler needs of a marginal likelihood: many values, their error, and the latents."""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.likelihood.batch import one_by_one
from ppmle.likelihood.marginal import legendre
from ppmle.likelihood.marginal.conditionals import (
    AtManyPoints,
    AtOnePoint,
    Conditionals,
    Stacker,
    can_stack,
)
from ppmle.likelihood.marginal.integrals import hermite_grid
from ppmle.likelihood.marginal.marginal import MarginalLikelihood, Rule

_CHECKING_DRAWS = 96  # Of the latents at each point, to estimate an integral that has no rule.
# A proposal is a t with this many degrees of freedom for each latent of its cluster, so that its
# tails outlast those of a skewed effect.
_FREEDOM = 6
_PILOT_POINTS, _PILOT_STEPS = 6, 12
# Metropolis steps go on until the latents that have never moved are about this share of all.
_UNMOVED, _FEWEST_STEPS, _MOST_STEPS = 0.01, 2, 30


class MarginalSampler:
    """``x`` is a point at which the likelihood is finite. It must have no weights, and no REML."""

    def __init__(self, likelihood: MarginalLikelihood, x: Vector) -> None:
        self._likelihood, self._joint = likelihood, likelihood.joint
        mode = likelihood.mode(x) if can_stack(self._joint) else None
        self._stacker = mode and Stacker(self._joint, x, mode, likelihood.mode_slopes(x))
        self._sizes = np.bincount(self._joint.cluster_of_latent, minlength=self._joint.n_clusters)

    def is_stacked(self, rule: Rule) -> bool:
        return self._stacker is not None and rule != legendre.RULE

    @np.errstate(all="ignore")
    def values(self, points: Matrix, rule: Rule) -> Vector:
        """The log-likelihood at each point, by this rule."""
        found = np.full(len(points), np.nan)
        if self._stacker and isinstance(rule, int):
            for rows, latents in self._stacker.conditionals(points):
                clusters = latents.peaks if rule == 1 else self._hermite(latents, rule)
                found[rows] = (clusters + latents.log_volumes).sum(axis=1)
        left = ~np.isfinite(found)
        found[left] = one_by_one(self._likelihood.with_points(rule).value)(points[left])
        return found

    def _hermite(self, latents: AtManyPoints, points: int) -> Matrix:
        """Each cluster's log integral, over the volume of its normal approximation."""
        joint, total = self._joint, np.zeros(latents.peaks.shape)
        grids = [(s.members, *hermite_grid(points, s.members.shape[1])) for s in joint.plan.stacks]
        for k in range(max(len(nodes) for _, nodes, _ in grids)):
            z = np.zeros(joint.plan.order)
            # A cluster with no latent has a single node.
            log_weights = np.full(joint.n_clusters, -np.inf if k else 0.0)
            for members, nodes, own in grids:
                if k < len(nodes):
                    z[members] = nodes[k]
                    log_weights[joint.cluster_of_latent[members[:, 0]]] = own[k]
            u = latents.unwhiten(np.broadcast_to(z, latents.modes.shape))
            total += np.exp(latents.log_density(u) - latents.peaks + log_weights)
        return latents.peaks + np.log(total)

    @np.errstate(all="ignore")
    def simulated_values(self, points: Matrix) -> Vector:
        """The log-likelihood by importance sampling over the latents, for where no rule is finer.

        All points share their draws, so most of the noise is the same for all.
        """
        half = np.random.default_rng(0).normal(size=(_CHECKING_DRAWS // 2, self._joint.plan.order))
        found = np.full(len(points), np.nan)
        for rows, latents in self._conditionals(points):
            ratios = [
                latents.log_density(latents.unwhiten(np.broadcast_to(z, latents.modes.shape)))
                + self._squares(z[None]) / 2
                for z in (*half, *-half)
            ]
            clusters = logsumexp(ratios, axis=0) - np.log(len(ratios)) + latents.log_volumes
            found[rows] = clusters.sum(axis=1)
        return found

    @np.errstate(all="ignore")
    def draws(self, points: Matrix, rng: np.random.Generator) -> Matrix | None:
        """The latents given each point and the data; None if they are too far from normal.

        Unless the normal approximation is exact, each cluster takes steps of an independence
        Metropolis chain that proposes from it.
        """
        found = np.full((len(points), self._joint.plan.order), np.nan)
        steps = 0 if self._joint.is_quadratic else self._steps_needed(points, rng)
        if steps > _MOST_STEPS:
            return None
        for rows, latents in self._conditionals(points):
            if steps:
                found[rows] = self._chain(latents, int(steps), rng)[0]
            else:
                found[rows] = latents.unwhiten(rng.standard_normal(latents.modes.shape))
        return found

    def _steps_needed(self, points: Matrix, rng: np.random.Generator) -> float:
        pilot = self._conditionals(points[rng.integers(len(points), size=_PILOT_POINTS)])
        moves = [self._chain(latents, _PILOT_STEPS, rng)[1] for _, latents in pilot]
        if not moves:
            return np.inf
        # Nearly the worst cluster's: the very worst of many is mostly noise.
        accepted = np.quantile(np.vstack(moves).mean(axis=0)[self._sizes > 0], 0.1) / _PILOT_STEPS
        return max(np.ceil(np.log(_UNMOVED) / np.log1p(-accepted)), _FEWEST_STEPS)

    def _chain(
        self, latents: Conditionals, steps: int, rng: np.random.Generator
    ) -> tuple[Matrix, Matrix]:
        """Where it ends, and how often each cluster moved."""
        of_latent, shape = self._joint.cluster_of_latent, latents.log_volumes.shape
        freedom = _FREEDOM * np.maximum(self._sizes, 1)

        def proposal() -> tuple[Matrix, Matrix]:
            stretch = np.sqrt(freedom / rng.chisquare(freedom, shape))
            z = rng.standard_normal(latents.modes.shape) * stretch[:, of_latent]
            fall = (freedom + self._sizes) / 2 * np.log1p(self._squares(z) / freedom)
            return (u := latents.unwhiten(z)), latents.log_density(u) + fall

        (u, weight), moves = proposal(), np.zeros(shape)
        for _ in range(steps):
            new, new_weight = proposal()
            is_accepted = new_weight - weight > -rng.standard_exponential(shape)
            u = np.where(is_accepted[:, of_latent], new, u)
            weight, moves = np.where(is_accepted, new_weight, weight), moves + is_accepted
        return u, moves

    def _squares(self, z: Matrix) -> Matrix:
        """The squared length of each cluster's part."""
        if self._stacker:
            return self._stacker.by_cluster(z**2)
        return np.bincount(self._joint.cluster_of_latent, z[0] ** 2, self._joint.n_clusters)[None]

    def _conditionals(self, points: Matrix) -> Iterator[tuple[Indices | slice, Conditionals]]:
        """At every point that has a mode. One that failed among others comes again by itself."""
        left = np.ones(len(points), dtype=bool)
        for rows, latents in self._stacker.conditionals(points) if self._stacker else ():
            left[rows] = ~np.isfinite((latents.peaks + latents.log_volumes).sum(axis=1))
            yield rows, latents
        for k in np.flatnonzero(left):
            if mode := self._likelihood.mode(points[k]):
                yield slice(k, k + 1), AtOnePoint(self._joint, mode)
