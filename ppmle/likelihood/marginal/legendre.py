"""Composite Gauss-Legendre quadrature, for single effects whose density is far from normal.

With a large variance, a group of binary outcomes cuts its effect's density off steeply on one or
both sides. Gauss-Hermite nodes miss such a shoulder. Here it is found, and the nodes crowd at it.
"""

from functools import cached_property
from itertools import compress
from typing import Final

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import logsumexp

from ppmle.arrays import Matrix, Vector, times_weights
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.likelihood.marginal.integrals import Integral
from ppmle.likelihood.marginal.joint import Joint, Mode

# The value of ``quadrature=`` that names this rule.
RULE: Final = "legendre"
# The range is cut into four panels: one on each side of each shoulder.
POINTS = 160
_NODES, _WEIGHTS = leggauss(POINTS // 4)
# The values of a standardised effect from which a mode is sought, when Newton's method fails.
_GRID = np.linspace(-8, 8, 33)
# The fall in log density at a shoulder, and that beyond which nothing is left to integrate.
_SHOULDER, _END = 1.0, 30.0
# Distances from the mode are sought between these logarithms, to about nine digits.
_NEAREST, _FARTHEST, _BISECTIONS = -25.0, 10.0, 34
# Where a run can have this many nodes, a call costs more than the points of several halvings.
_LONG_RUN, _HALVINGS_AT_ONCE = 100, 4
_NO_TAIL = 1e-12  # A tail shorter than this share of its distance from the mode is only rounding.


def mode_from_grid(joint: Joint, x: Vector) -> Mode | None:
    """The mode, from the best of a grid: past a steep shoulder, a link's slopes overflow."""
    try:
        terms = [term.at(x) for term in joint.terms]
        densities = [joint.by_cluster(terms, joint.cold_start + z) for z in _GRID]
    except IMPOSSIBLE:
        return None
    best = _GRID[np.argmax(densities, axis=0)]
    return joint.mode(x, joint.cold_start + best[joint.cluster_of_latent])


@np.errstate(all="ignore")
def has_normal_effects(joint: Joint, x: Vector) -> bool:
    """Heavier tails would stretch the panels too far. A normal's third differences vanish."""
    terms = [term.at(x) for term in joint.terms[joint.hierarchy.n_data_terms :]]
    rows = [np.concatenate([t.rows(joint.cold_start + z) for t in terms]) for z in range(4)]
    return bool(np.allclose(np.diff(rows, 3, axis=0), 0))


class GaussLegendre(Integral):
    """Gauss-Legendre in t on each panel, where the effect is shoulder ± width · sinh t."""

    def _distance(self, sense: int, fall: float, farthest: Vector, n_terms: int | None) -> Vector:
        """How far each effect can go from its mode before the first terms fall by this much."""
        joint, u, terms = self.joint, self.mode.u, self.mode.terms[:n_terms]
        level = joint.by_cluster(terms, u)[joint.cluster_of_latent] - fall
        near, far = np.full(u.size, _NEAREST), np.log(farthest)
        halvings = _HALVINGS_AT_ONCE if joint.nodes_at_once >= _LONG_RUN else 1
        shares = np.arange(1, 2**halvings)[:, None] / 2**halvings
        for _ in range(0, _BISECTIONS, halvings):
            there = joint.by_cluster(terms, u + sense * np.exp(near + shares * (far - near)))
            is_above = np.logical_and.accumulate(there[:, joint.cluster_of_latent] > level)
            width = (far - near) / 2**halvings
            near = near + width * is_above.sum(axis=0)
            far = near + width
        return np.exp(far)

    @cached_property
    def _rule(self) -> tuple[Matrix, Matrix]:
        """The nodes and their log weights, with a column for each effect."""
        u, n_data = self.mode.u, self.joint.hierarchy.n_data_terms
        farthest = np.full(u.size, np.exp(_FARTHEST))
        ends = {sense: self._distance(sense, _END, farthest, None) for sense in (-1, 1)}
        shoulders = {s: self._distance(s, _SHOULDER, end, n_data) for s, end in ends.items()}
        nodes, weights, half = [], [], (shoulders[-1] + shoulders[1]) / 2
        for sense, shoulder in shoulders.items():
            tail = np.maximum(ends[sense] - shoulder, 0.0)
            width = np.where(tail > _NO_TAIL * ends[sense], tail / 8, half)
            for way, length in ((sense, tail), (-sense, half)):
                span = np.arcsinh(length / width)
                t = span * (_NODES[:, None] + 1) / 2
                nodes.append(u + sense * shoulder + way * width * np.sinh(t))
                weights.append(width * np.cosh(t) * span * _WEIGHTS[:, None] / 2)
        return np.vstack(nodes), np.log(np.vstack(weights))

    @cached_property
    def _summands(self) -> Matrix:
        nodes, log_weights = self._rule
        runs = (nodes[run] for run in self.joint.runs(POINTS))
        return self._log_summands(runs, [(self.joint.cluster_of_latent, log_weights)])

    @cached_property
    def clusters(self) -> Vector:
        return logsumexp(self._summands, axis=0)

    @cached_property
    def score(self) -> Vector:
        """The mean of the joint score. The rule is too accurate for its nodes' moves to matter."""
        joint, mode = self.joint, self.mode
        shares = times_weights(np.exp(self._summands - self.clusters), self.weights)
        terms = compress(zip(mode.terms, joint.cluster_of_row, strict=True), joint.has_parameters)
        score, is_used = np.zeros(joint.size), shares.any(axis=1)
        # A node of no weight may lie where the density has no gradient.
        nodes = np.where(shares[:, joint.cluster_of_latent] > 0, self._rule[0], mode.u)
        nodes, shares = nodes[is_used], shares[is_used]
        for term, labels in terms:
            accumulator = term.accumulator()
            for run in joint.runs(len(nodes)):
                accumulator.add_nodes(nodes[run], shares[run].take(labels, axis=1))
            score[joint.split.outer_positions] += accumulator.finish()
        return score
