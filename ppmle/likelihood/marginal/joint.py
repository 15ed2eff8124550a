"""The joint density of the data and the latents, and its mode in the latents."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.arrays import Indices, Mask, Sparse, Vector
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood.marginal.elimination import SMALL_BLOCK, Elimination, Factor
from ppmle.likelihood.marginal.hessian_products import WholeGraphs, WholePart
from ppmle.likelihood.marginal.parts import Local, Part, Split
from ppmle.likelihood.marginal.predictors import NotByRows, RowGraphs
from ppmle.likelihood.marginal.rowwise import RowPart
from ppmle.likelihood.terms import IMPOSSIBLE
from ppmle.model.latent.hierarchy import Hierarchy
from ppmle.model.terms import Term

_MOST_STEPS = 150


@dataclass(frozen=True, eq=False)
class Mode:
    """``factor`` is that of the information in the latents, with any fixed effects held."""

    x: Vector
    u: Vector
    value: float
    gradient: Vector
    information: Vector
    factor: Factor
    terms: list[Local]


class Joint:
    """``u`` holds the ``effects``, parameters whose information REML needs, then the latents."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        effects: Sequence[str] = (),
        weights: Sequence[Vector | None] = (),
        *,
        graphs: Sequence[RowGraphs | WholeGraphs] = (),
        backend: str = "auto",
    ) -> None:
        self.hierarchy, self.effects, self.weights = hierarchy, tuple(effects), tuple(weights)
        # Whether PyTensor has every derivative that the score needs, once that has been tried.
        self.has_gradient: bool | None = None
        space = hierarchy.graph.space
        self.split = split = Split(space, (*effects, *hierarchy.latents), backend)
        self.size = space.size - hierarchy.start.size
        self.given = split.positions[split.positions < self.size]
        self.is_given = split.positions < self.size
        self.graphs = list(graphs) or [_graphs(term, split) for term in hierarchy.terms]
        values = space.values(np.append(hierarchy.graph.anchor[: self.size], hierarchy.start))
        counts = [*weights, *[None] * len(self.graphs)]
        self.parts: list[Part] = [
            RowPart(g, split, values, w)
            if isinstance(g, RowGraphs)
            else WholePart(g, split, values, w)
            for g, w in zip(self.graphs, counts, strict=False)
        ]
        curvature = sum((part.curvature for part in self.parts[1:]), self.parts[0].curvature)
        self._find_clusters(curvature)
        sizes = np.array([where.stop - where.start for where in split.columns.values()])
        self.plan = Elimination(self._filled(curvature), np.repeat(-sizes, sizes))
        for part in self.parts:
            part.prepare(self.plan)
        with np.errstate(all="ignore"):
            self.is_quadratic = self._is_quadratic()

    def with_data(self, changes: Values) -> "Joint":
        changed = self.hierarchy.with_data(changes)
        backend = self.split.backend
        return Joint(changed, self.effects, self.weights, graphs=self.graphs, backend=backend)

    def _find_clusters(self, curvature: Sparse) -> None:
        """Label the independent sets of latents and rows. A row with no latent is one alone."""
        rows = sparse.vstack([part.dependence for part in self.parts], format="csr")
        counts, order = np.diff(rows.indptr), rows.shape[1]
        first = rows.indices[rows.indptr[:-1][counts > 0]]
        ends = np.repeat(first, counts[counts > 0]), rows.indices
        ties = sparse.csr_array((np.ones(rows.nnz, dtype=bool), ends), shape=(order, order))
        n_blocks, self.cluster_of_latent = connected_components(ties + curvature, directed=False)
        labels = n_blocks + np.cumsum(counts == 0) - 1
        labels[counts > 0] = self.cluster_of_latent[first]
        self.n_clusters = n_blocks + int((counts == 0).sum())
        cuts = np.cumsum([part.dependence.shape[0] for part in self.parts])[:-1]
        self.cluster_of_row: list[Indices] = np.split(labels, cuts)
        self.largest_block = int(np.bincount(self.cluster_of_latent).max())

    def _is_quadratic(self) -> bool:
        """Whether the information stays the same as the latents move, as in a normal model."""
        graph, space = self.hierarchy.graph, self.hierarchy.parameters
        lower, upper = space.box
        start, anchor = (
            space.coordinates(graph.initial[: space.layout.size]),
            graph.anchor[: self.size],
        )
        # Two points, since a tiny scale at one would hide the latents' effect.
        verdicts = [
            self._is_quadratic_near(x)
            for x in (np.where((lower < start) & (start < upper), start, anchor), anchor)
        ]
        return True in verdicts and False not in verdicts

    def _is_quadratic_near(self, x: Vector) -> bool | None:
        """None if the density is not finite there."""
        rng, upper = np.random.default_rng(0), self.hierarchy.parameters.box[1]
        x = x + rng.uniform(0.05, 0.1, x.size) * np.minimum(upper - x, np.maximum(np.abs(x), 0.1))
        u = np.append(x[self.given], self.hierarchy.start)
        try:
            terms = [part.at(x) for part in self.parts]
            value, _, here = self.expand(terms, u)
            if not np.isfinite(value):
                return None
            value, _, there = self.expand(terms, u + 5 * rng.standard_normal(u.size))
        except IMPOSSIBLE:
            return None
        tolerance = 1e-13 * np.abs(here[:-1]).max()
        return bool(np.isfinite(value)) and np.allclose(there[:-1], here[:-1], 1e-11, tolerance)

    def _filled(self, curvature: Sparse) -> Sparse:
        """Small clusters become dense blocks, as quadrature needs."""
        if not 1 < self.largest_block <= SMALL_BLOCK:
            return curvature
        labels = self.cluster_of_latent
        members = sparse.csr_array((np.ones(labels.size, bool), (labels, np.arange(labels.size))))
        return sparse.csr_array(members.T @ members)

    def factor(self, information: Vector, held: Mask) -> Factor | None:
        """The factor of the information, with the rows of the identity for what is held."""
        if held.any():
            information = np.where(self.plan.by_slot(held), 0.0, information)
            information[self.plan.diagonal[held]] = 1.0
        return self.plan.factor(information)

    def by_cluster(self, rows: Sequence[Vector]) -> Vector:
        """The sum of each cluster's rows, given each term's."""
        total = np.zeros(self.n_clusters)
        for labels, values in zip(self.cluster_of_row, rows, strict=True):
            total += np.bincount(labels, values, self.n_clusters)
        return total

    @cached_property
    def cold_start(self) -> Vector:
        return np.append(np.zeros(self.given.size), self.hierarchy.start)

    @cached_property
    def has_parameters(self) -> list[bool]:
        """Whether each term changes with the outer coordinates."""
        outer = list(self.split.outer)
        return [term.logp in dependents([term.logp], outer) for term in self.hierarchy.terms]

    def mode(self, x: Vector, guess: Vector | None = None) -> Mode | None:
        """The maximum over the latents, or None if they have no strict one."""
        try:
            terms = [part.at(x) for part in self.parts]
            for start in [self.cold_start] if guess is None else [guess, self.cold_start]:
                u = np.append(x[self.given], start[self.given.size :])
                if mode := self._climb(x.copy(), u, terms):
                    return mode
        except IMPOSSIBLE:
            pass
        return None

    def expand(self, terms: list[Local], u: Vector) -> tuple[float, Vector, Vector]:
        gradient, information = np.zeros(u.size), np.zeros(self.plan.size)
        value = sum(term.expand(u, gradient, information) for term in terms)
        is_sound = np.isfinite(value + gradient.sum() + information[:-1].sum())
        return value if is_sound else -np.inf, gradient, information

    def _climb(self, x: Vector, u: Vector, terms: list[Local]) -> Mode | None:
        """Newton's method, to full precision: the log determinant feels any error at once."""
        value, gradient, information = self.expand(terms, u)
        factor, previous, is_quadratic = None, np.inf, False
        for _ in range(_MOST_STEPS if np.isfinite(value) else 0):
            if not is_quadratic:
                factor = self.factor(information, self.is_given)
            slope = np.where(self.is_given, 0.0, gradient)
            if (solver := factor or self._damped(information)) is None:
                return None
            step = solver.solve(slope)
            decrement = abs(float(step @ slope)) ** 0.5
            has_stalled = previous < 1e-3 and decrement > previous / 2
            is_exact = is_quadratic and decrement < 1e-6
            if factor and (decrement < 1e-11 or previous < 1e-7 or has_stalled or is_exact):
                return Mode(x, u, value, gradient, information, factor, terms)
            if decrement < 1e-11 or not (moved := self._stepped(terms, u, step, value, decrement)):
                return None
            is_quadratic = bool(factor) and np.array_equal(moved[3][:-1], information[:-1])
            (u, value, gradient, information), previous = moved, decrement if factor else np.inf
        return None

    def _damped(self, information: Vector) -> Factor | None:
        diagonal = self.plan.diagonal
        for share in 4.0 ** np.arange(-2, 14):
            damped = information.copy()
            damped[diagonal] = (1 + share) * np.abs(information[diagonal]) + share
            if factor := self.factor(damped, self.is_given):
                return factor
        return None

    def _stepped(
        self, terms: list[Local], u: Vector, step: Vector, value: float, decrement: float
    ) -> tuple[Vector, float, Vector, Vector] | None:
        length = 1.0
        for _ in range(40):
            trial = u + length * step
            there = self.expand(terms, trial)
            gain = there[0] - value
            # So near the mode, rounding would hide the gain.
            if gain > 1e-4 * length * decrement**2 or (decrement < 1e-3 and np.isfinite(gain)):
                return trial, *there
            length /= 2 if gain > -(decrement**2) else 5
        return None


def _graphs(term: Term, split: Split) -> RowGraphs | WholeGraphs:
    try:
        return RowGraphs(term, split)
    except NotByRows:
        return WholeGraphs(term, split)
