"""The joint density of the data and the latents, and its mode in the latents."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import zip_longest
from operator import add

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.arrays import Array, Indices, Mask, Sparse, Vector, replaced, sums_by_label
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.analysis.scalars import NotByRows
from ppmle.graph.evaluation.program import IMPOSSIBLE, Values
from ppmle.likelihood.batch import CELLS
from ppmle.likelihood.marginal.elimination import Elimination, SparseCholesky, pairs_within
from ppmle.likelihood.marginal.gaussian.squares import SumOfSquares, sum_of_squares
from ppmle.likelihood.marginal.hessian_products import JointProductTerm, ProductGraphs
from ppmle.likelihood.marginal.joint_term import ConditionalTerm, JointTerm, Split
from ppmle.likelihood.marginal.leaves import Leaves, find_leaves
from ppmle.likelihood.marginal.row_graphs import RowGraphs
from ppmle.likelihood.marginal.rowwise import JointRowTerm
from ppmle.likelihood.marginal.stacks import SMALL_BLOCK
from ppmle.model.latent.hierarchy import Hierarchy
from ppmle.model.terms import Term
from ppmle.threads import cut

LARGEST_GRID = 4  # The largest block that is given a grid of quadrature unasked.
# A latent that is known to this share of its size has no mode that arithmetic can find.
_LAST_DIGITS = 1e-13
_MOST_STEPS = 150
# Newton decrements, the lengths of steps in standard errors. The log determinant feels any error
# in the mode at once, so the search goes on until the step is rounding, or follows one so short
# that quadratic convergence has left only rounding. A quadratic's first step is exact anyway.
_CONVERGED, _LAST_STEP, _CONVERGED_IF_QUADRATIC = 1e-11, 1e-7, 1e-6
# Within this decrement, rounding can hide the gain of a step, or stop the steps from shrinking.
_NEAR_MODE = 1e-3
_SUFFICIENT_GAIN = 1e-4  # The share of its promise that a step must gain (Armijo's condition).
# Two informations differ by rounding alone within these shares of each entry, and of the largest.
_SAME_ENTRY, _SAME_MATRIX = 1e-11, 1e-13
# An element that holds more latents than this is quicker to solve for than to look up in pairs.
_MOST_LOOKED_UP = 40


@dataclass(frozen=True, eq=False)
class Mode:
    """``factor`` is that of the information in the latents, with any fixed effects held."""

    u: Vector
    value: float
    gradient: Vector
    information: Vector
    factor: SparseCholesky
    terms: list[ConditionalTerm]


class Joint:
    """``u`` holds the ``effects``, parameters whose information REML needs, then the latents.

    The mode is taken with those effects *given*: ``is_given`` marks them in ``u``, and ``given``
    says where they lie in the point. A *cluster* is a set of latents and rows that is independent
    of all others.
    """

    def __init__(
        self,
        hierarchy: Hierarchy,
        effects: Sequence[str] = (),
        weights: Sequence[Vector | None] = (),
        backend: str = "auto",
        *,
        earlier: "Joint | None" = None,
    ) -> None:
        """``earlier`` is the same model on other data, whose graphs serve again."""
        self.hierarchy, self.effects, self.weights = hierarchy, tuple(effects), tuple(weights)
        # Whether PyTensor has every derivative that the score needs, once that has been tried.
        self.has_gradient: bool | None = None
        space = hierarchy.graph.space
        self.split = split = Split(space, (*effects, *hierarchy.latents), backend)
        self.size = space.size - hierarchy.start.size
        self.is_given = split.inner_positions < self.size
        self.given = split.inner_positions[self.is_given]
        self.cold_start = np.append(np.zeros(self.given.size), hierarchy.start)
        parameters = hierarchy.parameters
        self.initial = parameters.coordinates(hierarchy.graph.initial[: parameters.layout.size])
        self.graphs: list[RowGraphs | ProductGraphs] = (
            earlier.graphs if earlier else [_graphs(term, split) for term in hierarchy.terms]
        )
        values = space.values(np.append(hierarchy.graph.anchor[: self.size], hierarchy.start))
        self.terms: list[JointTerm] = [
            JointRowTerm(g, split, values, w)
            if isinstance(g, RowGraphs)
            else JointProductTerm(g, split, values, w)
            for g, w in zip_longest(self.graphs, weights)
        ]
        pattern = reduce(add, (term.hessian_pattern for term in self.terms))
        self._find_clusters(pattern)
        sizes = np.array([where.stop - where.start for where in split.inner.slices.values()])
        self.plan = Elimination(self._with_dense_blocks(pattern), np.repeat(-sizes, sizes))
        for term in self.terms:
            term.prepare(self.plan)
        # Where the graph shows a linear mixed model, its cross-products stand in for its rows.
        known = earlier.squares if earlier else None
        self.squares: SumOfSquares | None = sum_of_squares(self.terms, self.plan, values, known)
        self.is_quadratic = self.squares is not None or self._is_quadratic()

    def with_data(self, changes: Values) -> "Joint":
        changed = self.hierarchy.with_data(changes)
        return Joint(changed, self.effects, self.weights, self.split.backend, earlier=self)

    def _find_clusters(self, pattern: Sparse) -> None:
        """Label the independent sets of latents and rows. A row with no latent is one alone."""
        rows = sparse.vstack([term.dependence for term in self.terms], format="csr")
        counts, order = np.diff(rows.indptr), rows.shape[1]
        first = rows.indices[rows.indptr[:-1][counts > 0]]
        ends = np.repeat(first, counts[counts > 0]), rows.indices
        ties = sparse.csr_array((np.ones(rows.nnz, dtype=bool), ends), shape=(order, order))
        n_blocks, self.cluster_of_latent = connected_components(ties + pattern, directed=False)
        labels = n_blocks + np.cumsum(counts == 0) - 1
        labels[counts > 0] = self.cluster_of_latent[first]
        self.n_clusters = n_blocks + int((counts == 0).sum())
        cuts = np.cumsum([term.dependence.shape[0] for term in self.terms])[:-1]
        self.cluster_of_row: list[Indices] = np.split(labels, cuts)
        self.largest_block = int(np.bincount(self.cluster_of_latent).max())

    def _is_quadratic(self) -> bool:
        """Whether the information stays the same as the latents move, as in a normal model."""
        verdicts = (v for v in map(self._is_quadratic_at, self.generic_points) if v is not None)
        return next(verdicts, False) and all(verdicts)

    @cached_property
    def generic_points(self) -> list[Vector]:
        """Two sets of parameters, since a tiny scale at one would hide the latents' effect."""
        lower, upper = self.hierarchy.parameters.box
        anchor = self.hierarchy.graph.anchor[: self.size]
        start = np.where((lower < self.initial) & (self.initial < upper), self.initial, anchor)
        shares = np.random.default_rng(0).uniform(0.05, 0.1, start.size)
        return [
            x + shares * np.minimum(upper - x, np.maximum(np.abs(x), 0.1)) for x in (start, anchor)
        ]

    @cached_property
    def leaves(self) -> Leaves | None:
        """Only where the blocks are too large for a grid."""
        if self.effects or self.largest_block <= LARGEST_GRID:
            return None
        return find_leaves([term.dependence for term in self.terms])

    @np.errstate(all="ignore")
    def _is_quadratic_at(self, x: Vector) -> bool | None:
        """None if the density is not finite there."""
        rng = np.random.default_rng(0)
        u = np.append(x[self.given], self.hierarchy.start)
        try:
            terms = [term.at(x) for term in self.terms]
            value, _, here = self.expand(terms, u)
            if not np.isfinite(value):
                return None
            value, _, there = self.expand(terms, u + 5 * rng.standard_normal(u.size))
        except IMPOSSIBLE:
            return None
        slack = _SAME_MATRIX * np.abs(here[:-1]).max()
        return bool(np.isfinite(value)) and np.allclose(there[:-1], here[:-1], _SAME_ENTRY, slack)

    def _with_dense_blocks(self, pattern: Sparse) -> Sparse:
        """Small clusters become dense blocks, as quadrature needs."""
        if not 1 < self.largest_block <= SMALL_BLOCK:
            return pattern
        labels = self.cluster_of_latent
        members = sparse.csr_array((np.ones(labels.size, bool), (labels, np.arange(labels.size))))
        return sparse.csr_array(members.T @ members)

    def factor(self, information: Vector, held: Mask) -> SparseCholesky | None:
        """The factor of the information, with the rows of the identity for what is held."""
        if held.any():
            information = np.where(self.plan.by_slot(held), 0.0, information)
            information[self.plan.diagonal[held]] = 1.0
        return self.plan.factor(information)

    def by_cluster(self, terms: Sequence[ConditionalTerm], u: Array, first: int = 0) -> Array:
        """Each cluster's log density, never NaN, from a run of terms that starts at ``first``.

        ``u`` may have a line for each node of a run.
        """
        total = np.zeros((*u.shape[:-1], self.n_clusters))
        for term, labels in zip(terms, self.cluster_of_row[first:], strict=False):
            total += sums_by_label(labels, term.rows(u), self.n_clusters)
        return np.fmax(total, -np.inf)

    @cached_property
    def nodes_at_once(self) -> int:
        """With few rows, the cost of each call is most of a node's."""
        return max(CELLS // max(map(len, self.cluster_of_row)), 1)

    def runs(self, n_nodes: int) -> list[slice]:
        """The nodes of a rule, in runs that go through a term together."""
        return cut(n_nodes, self.nodes_at_once)

    @cached_property
    def has_parameters(self) -> list[bool]:
        """Whether each term changes with the outer coordinates."""
        outer = list(self.split.outer.inputs)
        return [depends_on([term.logp], outer) for term in self.hierarchy.terms]

    def mode(self, x: Vector, guess: Vector | None = None) -> Mode | None:
        """The maximum over the latents, or None if they have no strict one."""
        with suppress(*IMPOSSIBLE):
            terms = [term.at(x) for term in self.terms]
            for start in [self.cold_start] if guess is None else [guess, self.cold_start]:
                u = np.append(x[self.given], start[self.given.size :])
                if mode := self._newton(u, terms):
                    return mode
        return None

    def expand(self, terms: list[ConditionalTerm], u: Vector) -> tuple[float, Vector, Vector]:
        """The joint log density, with its gradient in ``u`` and the slots of minus its Hessian."""
        gradient, information = np.zeros(u.size), np.zeros(self.plan.size)
        value = sum(term.expand(u, gradient, information) for term in terms)
        is_finite = np.isfinite(value + gradient.sum() + information[:-1].sum())
        return value if is_finite else -np.inf, gradient, information

    def _newton(self, u: Vector, terms: list[ConditionalTerm]) -> Mode | None:
        """Newton's method, to full precision."""
        value, gradient, information = self.expand(terms, u)
        factor, previous, is_quadratic = None, np.inf, False
        for _ in range(_MOST_STEPS if np.isfinite(value) else 0):
            if not is_quadratic:
                factor = self.factor(information, self.is_given)
            slope = np.where(self.is_given, 0.0, gradient)
            # A quadratic that has no strict maximum here has none anywhere.
            solver = factor or (None if self.is_quadratic else self._damped(information))
            if solver is None:
                return None
            step = solver.solve(slope)
            decrement = abs(float(step @ slope)) ** 0.5
            is_exact = decrement < (_CONVERGED_IF_QUADRATIC if is_quadratic else _CONVERGED)
            has_stalled = previous < _NEAR_MODE and decrement > previous / 2
            if self.is_lost_in_rounding(u, step, information[self.plan.diagonal]):
                return None
            if factor and (is_exact or previous < _LAST_STEP or has_stalled):
                return Mode(u, value, gradient, information, factor, terms)
            # After a quadratic's first step, the others only remove rounding, or fail to.
            if is_exact or (self.is_quadratic and decrement > previous / 2):
                return None
            if not (moved := self._line_search(terms, u, step, value, decrement)):
                return None
            is_quadratic = bool(factor) and np.array_equal(moved[3][:-1], information[:-1])
            (u, value, gradient, information), previous = moved, decrement if factor else np.inf
        return None

    def _damped(self, information: Vector) -> SparseCholesky | None:
        """The factor of an indefinite information, with its diagonal raised until it has one."""
        diagonal = self.plan.diagonal
        for share in 4.0 ** np.arange(-2, 14):
            damped = information.copy()
            damped[diagonal] = (1 + share) * np.abs(information[diagonal]) + share
            if factor := self.factor(damped, self.is_given):
                return factor
        return None

    def is_lost_in_rounding(self, u: Vector, step: Vector, precisions: Vector) -> bool:
        """Whether some latent is known to its last digits, as under a scale that has collapsed."""
        spread = np.abs(precisions) ** -0.5 + np.abs(step)
        return bool((spread < _LAST_DIGITS * np.abs(u))[~self.is_given].any())

    def _line_search(
        self, terms: list[ConditionalTerm], u: Vector, step: Vector, value: float, decrement: float
    ) -> tuple[Vector, float, Vector, Vector] | None:
        length = 1.0
        for _ in range(40):
            trial = u + length * step
            there = self.expand(terms, trial)
            gain = there[0] - value
            is_enough = gain > _SUFFICIENT_GAIN * length * decrement**2
            if is_enough or (decrement < _NEAR_MODE and np.isfinite(gain)):
                return trial, *there
            length /= 2 if gain > -(decrement**2) else 5
        return None


def _graphs(term: Term, split: Split) -> RowGraphs | ProductGraphs:
    try:
        return RowGraphs(term, split)
    except NotByRows:
        return ProductGraphs(term, split)


def latent_variance(joint: Joint, mode: Mode, slopes: Sparse) -> Vector:
    """diag(J H⁻¹ Jᵀ), for a Jacobian J in the latents."""
    counts = np.diff(slopes.indptr)
    is_solved = counts > _MOST_LOOKED_UP
    owners = np.repeat(np.arange(counts.size), counts)
    kept = ~is_solved[owners]
    owners, latents, entries = owners[kept], slopes.indices[kept], slopes.data[kept]
    first, second = pairs_within(owners)
    slots = joint.plan.slots(latents[first], latents[second])
    products = entries[first] * entries[second] * mode.factor.inverse[slots]
    products *= np.where(first == second, 1, 2)
    variance = np.bincount(owners[first], products, counts.size).astype(float)
    # Latents of different clusters have no slot because they are independent.
    clusters = joint.cluster_of_latent[latents]
    is_unknown = (slots == joint.plan.size - 1) & (clusters[first] == clusters[second])
    is_solved[owners[first[is_unknown]]] = True
    for row in np.flatnonzero(is_solved).tolist():
        own = slice(*slopes.indptr[row : row + 2])
        vector = replaced(np.zeros(slopes.shape[1]), slopes.indices[own], slopes.data[own])
        variance[row] = vector @ mode.factor.solve(vector)
    return np.maximum(variance, 0.0)
