"""Integrates single effects whose conditional density is far from normal.

With a large variance, a group of binary outcomes cuts its effect's density off at one or two steep
edges. Gauss-Hermite nodes miss those. Here each edge is found, and the nodes crowd around it.
"""

from functools import cached_property
from itertools import compress
from typing import Final

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import logsumexp

from ppmle.arrays import Matrix, Vector
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.likelihood.marginal.integrals import Laplace
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.parts import counted

# The value of ``quadrature=`` that names this rule.
LEGENDRE: Final = "legendre"
# There are four panels: one on each side of each edge.
POINTS = 160
_NODES, _WEIGHTS = leggauss(POINTS // 4)
_GRID = np.linspace(-8, 8, 33)
# The fall in log density at an edge, and that beyond which nothing is left to integrate.
_EDGE, _END = 1.0, 30.0
# Distances from the mode are sought between these logarithms, to about nine digits.
_NEAREST, _FARTHEST, _BISECTIONS = -25.0, 10.0, 34


def mode_from_grid(joint: Joint, x: Vector) -> Mode | None:
    """The mode, from the best of a grid: past a steep edge, a link's slopes overflow."""
    try:
        terms = [part.at(x) for part in joint.parts]
        heights = [joint.by_cluster([t.rows(joint.cold_start + z) for t in terms]) for z in _GRID]
    except IMPOSSIBLE:
        return None
    best = _GRID[np.fmax(heights, -np.inf).argmax(axis=0)]
    return joint.mode(x, joint.cold_start + best[joint.cluster_of_latent])


@np.errstate(all="ignore")
def has_normal_effects(joint: Joint, x: Vector) -> bool:
    """Heavier tails would stretch the panels too far. A normal's third differences vanish."""
    terms = [part.at(x) for part in joint.parts[joint.hierarchy.n_data_terms :]]
    rows = [np.concatenate([t.rows(joint.cold_start + z) for t in terms]) for z in range(4)]
    return bool(np.allclose(np.diff(rows, 3, axis=0), 0))


class Panels(Laplace):
    """Gauss-Legendre in t on each panel, where the effect is edge ± width · sinh t."""

    def __init__(self, joint: Joint, mode: Mode, weights: Vector | None) -> None:
        super().__init__(joint, mode, joint.is_given, weights)

    def _heights(self, u: Vector, n_terms: int | None = None) -> Vector:
        """Each cluster's log density, from the first so many terms."""
        joint, total = self.joint, np.zeros(self.joint.n_clusters)
        for term, labels in zip(self.mode.terms[:n_terms], joint.cluster_of_row, strict=False):
            total += np.bincount(labels, term.rows(u), joint.n_clusters)
        return np.fmax(total, -np.inf)

    def _reach(self, sense: int, fall: float, farthest: Vector, n_terms: int | None) -> Vector:
        """How far each effect can go from its mode before the log density falls by this much."""
        u, own = self.mode.u, self.joint.cluster_of_latent
        floor = self._heights(u, n_terms)[own] - fall
        near, far = np.full(u.size, _NEAREST), np.log(farthest)
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            is_above = self._heights(u + sense * np.exp(middle), n_terms)[own] > floor
            near, far = np.where(is_above, middle, near), np.where(is_above, far, middle)
        return np.exp(far)

    @cached_property
    def _rule(self) -> tuple[Matrix, Matrix]:
        """The nodes and their log weights, with a column for each effect."""
        u, n_data = self.mode.u, self.joint.hierarchy.n_data_terms
        ends = [self._reach(s, _END, np.full(u.size, np.exp(_FARTHEST)), None) for s in (-1, 1)]
        edges = [self._reach(s, _EDGE, end, n_data) for s, end in zip((-1, 1), ends, strict=True)]
        nodes, weights, half = [], [], (edges[0] + edges[1]) / 2
        for sense, end, edge in zip((-1, 1), ends, edges, strict=True):
            beyond = np.maximum(end - edge, 0.0)
            width = np.where(beyond > 1e-12 * end, beyond / 8, half)
            for way, length in ((sense, beyond), (-sense, half)):
                span = np.arcsinh(length / width)
                t = span * (_NODES[:, None] + 1) / 2
                nodes.append(u + sense * edge + way * width * np.sinh(t))
                weights.append(width * np.cosh(t) * span * _WEIGHTS[:, None] / 2)
        return np.vstack(nodes), np.log(np.vstack(weights))

    @cached_property
    def _logs(self) -> Matrix:
        """Each node's log contribution to each cluster. One with no effect has a single node."""
        nodes, log_weights = self._rule
        weights = np.full((POINTS, self.joint.n_clusters), -np.inf)
        weights[0] = 0.0
        weights[:, self.joint.cluster_of_latent] = log_weights
        return np.fmax(np.array([self._heights(u) for u in nodes]) + weights, -np.inf)

    @cached_property
    def clusters(self) -> Vector:
        return logsumexp(self._logs, axis=0)

    @cached_property
    def value(self) -> float:
        return float(counted(self.clusters, self._weights).sum())

    @cached_property
    def score(self) -> Vector:
        """The mean of the joint score. The rule is too accurate for its nodes' moves to matter."""
        joint, mode = self.joint, self.mode
        shares = counted(np.exp(self._logs - self.clusters), self._weights)
        terms = compress(zip(mode.terms, joint.cluster_of_row, strict=True), joint.has_parameters)
        score, is_used = np.zeros(joint.size), shares.any(axis=1)
        # A node of no weight may lie where the density has no slope.
        nodes = np.where(shares[:, joint.cluster_of_latent] > 0, self._rule[0], mode.u)
        for term, labels in terms:
            tape = term.tape()
            for u, share in zip(nodes[is_used], shares[is_used], strict=True):
                tape.add(u, share[labels])
            tape.finish(score)
        return score
