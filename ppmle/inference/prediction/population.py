"""Averages over the distribution of the random effects, which is what holds for a new group."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse
from scipy.special import ndtri, roots_hermitenorm

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.sparsity import Sparsity, colouring
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.data.missing import missing_names
from ppmle.model.labels import name_of
from ppmle.model.latent.hierarchy import build_hierarchy
from ppmle.model.latent.new_groups import is_shared_by_groups, with_new_groups
from ppmle.model.reader import ModelGraph
from ppmle.model.roles import free_variables_in
from ppmle.model.space import Space
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing, suggestion

type Rule = tuple[Matrix, Vector]

# For each number of effects in a row, the Gauss-Hermite rules that are tried in turn.
_LADDERS = {1: (9, 21, 45, 91, 181), 2: (7, 13, 25, 45), 3: (5, 9, 15), 4: (5, 7, 9)}
_SOBOL_POWERS = (10, 12)
# Changes from one rule to the next, relative to the mean: one that ends the search, and one that
# shows that the tails leave no mean.
_SETTLED, _UNSETTLED = 1e-8, 0.05


def effect_names(problem: Problem) -> list[str]:
    """What the fit integrated out, other than missing values."""
    missing = missing_names(problem.graph.model)
    return [name for name in problem.latents.names if name not in missing]


def fresh_names(problem: Problem, new_groups: Any) -> list[str]:
    """The random effects that ``new_groups=`` asks to draw afresh."""
    if new_groups is False or new_groups is None:
        return []
    model = problem.graph.model
    known = effect_names(problem)
    if not known:
        raise ModelError("new_groups needs random effects, and this fit integrated out none.")
    if new_groups is True:
        return known
    chosen = set()
    for key in new_groups if isinstance(new_groups, list | tuple | set) else [new_groups]:
        name = name_of(key)
        behind = free_variables_in(model, [model[name]]) if name in model.named_vars else []
        if not (found := {rv.name for rv in behind}.intersection(known)):
            raise ModelError(
                f"new_groups: {name!r} is no random effect of the fit. {suggestion(name, known)}"
            )
        chosen |= found
    return [name for name in known if name in chosen]


def group_effects(problem: Problem) -> list[str]:
    """The random effects of groups that could be others, and that can be averaged over.

    A smooth or a trend is not among them: averaging would take its curve away.
    """
    graph, latents, found = problem.graph, problem.latents.names, []
    for name in effect_names(problem):
        if not is_shared_by_groups(graph, name):
            with suppress(ModelError):
                build_hierarchy(graph, latents, [name])
                found.append(name)
    return found


class Population:
    """``graph`` has standard normals for the fresh effects, and ``known``'s other coordinates."""

    def __init__(self, problem: Problem, fresh: list[str], known: Space) -> None:
        self.graph = with_new_groups(problem.graph, problem.latents.names, fresh)
        self.names, space = fresh, self.graph.space
        self.is_fresh, self._is_kept = np.zeros(space.size, bool), np.ones(known.size, bool)
        for name in fresh:
            self.is_fresh[space.slices[name]] = True
            self._is_kept[known.slices.get(name, slice(0))] = False

    def embedded(self, x: Vector | Matrix, effects: Vector | float = 0.0) -> Vector:
        """A point, or directions, of ``known`` as one of the graph."""
        point = np.empty((self.is_fresh.size, *x.shape[1:]))
        point[~self.is_fresh], point[self.is_fresh] = x[self._is_kept], effects
        return point

    def restored(self, point: Vector, x: Vector) -> Vector:
        """``x``, with what the graph's point says of it."""
        restored = x.copy()
        restored[self._is_kept] = point[~self.is_fresh]
        return restored

    def is_linear(self, quantity: VectorFunction, x: Vector) -> bool:
        effects = np.random.default_rng(0).standard_normal(self.is_fresh.sum())
        centre, one, other = (quantity.value(self.embedded(x, k * effects)) for k in (0, 1, -2))
        bend = 2 * (one - centre) + (other - centre)
        rounding = 1e-10 * np.abs(one - centre) + 1e-14 * np.abs(centre)
        return bool((np.abs(bend) <= rounding).all())


class Averaged(VectorFunction):
    """The expectation of a quantity over the fresh effects, as a function of all the rest.

    Effects that never meet in one element of ``rows`` share a dimension of the integral.
    """

    def __init__(
        self,
        quantity: VectorFunction,
        population: Population,
        graph: ModelGraph,
        rows: Variable,
        x: Vector,
    ) -> None:
        self.given, self.population, self._x = quantity, population, x
        self._graph, self._rows = graph, rows

    def value(self, x: Vector) -> Vector:
        rule, exists = self._rule
        return np.where(exists, self._sums(x, rule)[0], np.nan)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        moves = self.population.embedded(np.eye(x.size) if directions is None else directions)
        points = self._points(x, self._rule[0])
        return reduce(np.add, (w * self.given.jacobian(point, moves) for point, w in points))

    @cached_property
    def is_linear(self) -> bool:
        return self.population.is_linear(self.given, self._x)

    @property
    def spread(self) -> Vector:
        """The standard deviation over the effects, if the quantity is linear in them."""
        count, centre = int(self._colours.max()) + 1, self.value(self._x)
        points = self._points(self._x, (np.eye(count), np.ones(count)))
        return np.sqrt(sum((self.given.value(point) - centre) ** 2 for point, _ in points))

    @cached_property
    def _colours(self) -> Indices:
        space, population = self._graph.space, self.population
        fresh = [p.coordinates for p in space.parameters if p.field.name in population.names]
        columns = {symbol: space.inputs[symbol] for symbol in fresh}
        others = [symbol for symbol in space.inputs if symbol not in columns]
        values = space.values(population.embedded(self._x))
        [pattern] = Sparsity([self._rows], columns, others, values).patterns
        own = sparse.csr_array(pattern[:, np.flatnonzero(population.is_fresh)])
        return np.maximum(colouring(own), 0)

    @cached_property
    def _rule(self) -> tuple[Rule, Vector]:
        """The first rule that agrees with the next, and which elements have a mean."""
        count = int(self._colours.max()) + 1
        if self.is_linear:
            return (np.zeros((1, count)), np.ones(1)), np.array(True)
        rules = _rules(count, self.population.names)
        before = self._sums(self._x, coarser := next(rules))[0]
        for rule in rules:
            mean, size = self._sums(self._x, rule)
            with np.errstate(invalid="ignore"):
                change, before = np.abs(mean - before), mean
            if (change <= _SETTLED * size).all():
                return coarser, np.isfinite(mean)
            coarser = rule
        return rule, change <= _UNSETTLED * size

    def _sums(self, x: Vector, rule: Rule) -> Matrix:
        """The mean, and the mean of the absolute value."""
        terms = (w * self.given.value(point) for point, w in self._points(x, rule))
        with np.errstate(invalid="ignore", over="ignore"):
            return reduce(np.add, (np.stack([term, np.abs(term)]) for term in terms))

    def _points(self, x: Vector, rule: Rule) -> Iterator[tuple[Vector, float]]:
        for node, weight in zip(*rule, strict=True):
            yield self.population.embedded(x, node[self._colours]), weight


def _rules(count: int, names: list[str]) -> Iterator[Rule]:
    """Ever finer nodes and weights for this many standard normals."""
    for points in _LADDERS.get(count, ()):
        nodes, weights = roots_hermitenorm(points)
        grid = np.indices((points,) * count).reshape(count, -1).T
        shares = (weights / weights.sum())[grid].prod(axis=1)
        yield nodes[grid][shares > 1e-18], shares[shares > 1e-18]
    if count in _LADDERS:
        return
    from scipy.stats.qmc import Sobol

    if count > Sobol.MAXDIM:
        raise ModelError(f"A row holds {count:,} values of {listing(names)}. Use simulate(fit).")
    for power in _SOBOL_POWERS:
        half = ndtri(Sobol(count, seed=0).random_base2(power - 1).clip(1e-12))
        yield np.vstack([half, -half]), np.full(2**power, 0.5**power)
