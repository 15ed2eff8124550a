"""All that the layers above know of the variables that a likelihood integrates out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, ClassVar

import numpy as np
from pytensor.graph import Variable

from ppmle.arrays import Matrix, Sparse, Vector, replaced
from ppmle.graph.analysis.sparsity import TooDense
from ppmle.likelihood.batch import Batched
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.marginal import legendre
from ppmle.likelihood.marginal.marginal import Rule, n_points
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.discrete.outcomes import Outcomes
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Space
from ppmle.model.terms import Term
from ppmle.optimize.solution import Solution
from ppmle.optimize.solve import solve
from ppmle.problem.ordered_mixtures import allowed_maximum
from ppmle.problem.problem import Problem, Solved
from ppmle.problem.starts import Starts, usable_start


@dataclass(frozen=True, eq=False)
class LatentFunction:
    """A function of the parameters and the latents.

    Attributes:
        function: Takes a point of ``Latents.graph``.
        rows: A graph whose elements each depend on the same latents as the function's do.
        space: The inputs of that graph.
        averaged_over: The latents that the graph reads, but that the function averages out.
        weights: If given, the result is this matrix times the function, as for a group's mean.
    """

    function: VectorFunction
    rows: Variable
    space: Space
    averaged_over: Collection[str] = ()
    weights: Sparse | None = None

    def weighted(self, array: Any) -> Any:
        return array if self.weights is None else self.weights @ array


class CannotDraw(Exception):
    """The latents cannot be drawn accurately. The message is a clause that says why."""


class Latents:
    """A problem's latents, which ``problem.latents`` gives. This class is for a problem with none.

    A kind of latent is a subclass. It overrides what differs, and its builder names it as the
    problem's ``latent_kind``. Everywhere, ``x`` holds the coordinates of the parameters.
    """

    # Whether they choose among components of one kind, as the labels of a mixture do.
    is_mixture: ClassVar[bool] = False
    # Whether they are whole numbers, which are summed out and have ``probabilities``.
    are_discrete: ClassVar[bool] = False

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @property
    def names(self) -> list[str]:
        problem = self.problem
        return [name for name in problem.declared.space.slices if name not in problem.space.slices]

    @property
    def notes(self) -> tuple[str, ...]:
        """What a printed fit says of them, before its other notes."""
        return ()

    # Drawing them afresh.

    @property
    def distributions(self) -> list[Term]:
        graph = self.problem.graph
        return [graph.term(graph.model[name]) for name in self.names]

    def embedded(self, x: Vector) -> Vector:
        """A point of the problem's graph with these parameters, and any values for the latents."""
        graph = self.problem.graph
        return replaced(graph.anchor, graph.space.mask(*self.problem.space.slices), x)

    # Maximising their integral.

    def solve(self, starts: Starts) -> Solved:
        """The maximum, and its problem, whose rule may have been refined on the way.

        Raises ``SearchFailed``.
        """
        return self.problem, self._maximum(usable_start(self.problem, starts.initvals), starts)

    def _maximum(self, start: Vector, starts: Starts) -> Solution:
        if (
            starts.count != 1
            and (allowed := allowed_maximum(self.problem, start, starts)) is not None
        ):
            return solve(self.problem.objective, allowed, starts=1)
        return solve(
            self.problem.objective, start, starts=starts.count, random_seed=starts.random_seed
        )

    def known_limit(self, x: Vector) -> Solution | None:
        """The limit that the likelihood nears from ``x``, if no search could follow it there."""
        return None

    @property
    def rule(self) -> Rule | None:
        """That of the quadrature, 1 for Laplace, or None if the likelihood is exact."""
        return None

    @property
    def n_points(self) -> int | None:
        return None if self.rule is None else n_points(self.rule)

    @property
    def most_points(self) -> int:
        """The most points that are ever chosen unasked for such latents."""
        return 1

    def solve_with(self, rule: Rule, solution: Solution) -> Solved:
        """The maximum by this rule, if any is needed. Raises ``SearchFailed``."""
        return self.problem, solution

    @property
    def is_gaussian(self) -> bool:
        """Whether the joint density is exactly normal in them."""
        return True

    # Estimating them, given the parameters and the data.

    @property
    def graph(self) -> ModelGraph:
        """The terms of the data alone, with the parameters' coordinates and then the latents'.

        A kind that has latents overrides this and what follows, which answer for none.
        """
        return self.problem.graph

    def point(self, x: Vector) -> Vector:
        """The point of ``graph`` at which the latents are most probable."""
        return x

    def moves(self, x: Vector, directions: Matrix) -> Matrix:
        """How that point moves as ``x`` moves along each column."""
        return directions

    def estimate(self, x: Vector, parts: Sequence[LatentFunction]) -> Vector:
        """That of each element of their sum, if the parameters were known."""
        point = self.point(x)
        return reduce(add, (p.weighted(p.function.value(point)) for p in parts))

    def slopes(self, x: Vector, parts: Sequence[LatentFunction], directions: Matrix) -> Matrix:
        """How that estimate moves as ``x`` moves along each column."""
        moves, point = self.moves(x, directions), self.point(x)
        return reduce(add, (p.weighted(p.function.jacobian(point, moves)) for p in parts))

    def probabilities(self, x: Vector) -> dict[str, Outcomes]:
        """The distribution of each discrete latent's elements."""
        return {}

    def variance(self, x: Vector, parts: Sequence[LatentFunction]) -> Vector | float:
        """That of each element of their sum, if the parameters were known."""
        return 0.0

    def covariance_factor(self, x: Vector) -> Matrix:
        """Its product with its transpose is the point's covariance, if the parameters are known."""
        return np.zeros((x.size, 0))

    def errors(self, x: Vector, count: int, rng: np.random.Generator) -> Matrix:
        """Rows of normal draws with that covariance."""
        return np.zeros((count, x.size))

    def pointwise(self, x: Vector) -> Vector:
        """Each observation's log density at that point."""
        return self.problem.likelihood.pointwise(x)

    def are_estimable(self, solution: Solution) -> bool:
        return True

    def is_scale(self, x: Vector, j: int) -> bool:
        """Whether coordinate ``j`` acts only through the spread of the latents."""
        return False

    # Sampling a posterior. Each row of ``points`` is such an ``x``.

    def batched(self, x: Vector) -> Batched | None:
        """The problem's ``Likelihood.batched``."""
        return self.problem.likelihood.batched(x)

    def integral_errors(self, points: Matrix) -> Vector:
        """What a more accurate integral would add to each point's log-likelihood."""
        return np.zeros(len(points))

    def refined(self) -> Problem | None:
        """The problem with the next finer rule, if there is one."""
        return None

    def draws(self, points: Matrix, rng: np.random.Generator) -> Matrix:
        """Points of ``graph``, with the latents drawn given the data. Raises ``CannotDraw``."""
        return points


def common_rules(compared: Sequence[Latents]) -> list[Rule | None]:
    """For each, the finest rule among them, or Laplace's if one of them can have no other."""
    # Of two rules with as many points, Legendre's is the one that holds at any variance.
    rules = [each.rule for each in compared if each.rule]
    finest = max(rules, key=lambda rule: (n_points(rule), rule == legendre.RULE))
    common = 1 if any(each.rule and each.most_points == 1 for each in compared) else finest
    # No fit is asked for more points than it has or could have been given.
    most = (each.rule and max(each.most_points, each.rule, key=n_points) for each in compared)
    return [limit and min(common, limit, key=n_points) for limit in most]


@dataclass(frozen=True, eq=False)
class Conditional(VectorFunction):
    """The sum of the parts as a function of the parameters, with the latents at their estimates."""

    latents: Latents
    parts: Sequence[LatentFunction]

    def value(self, x: Vector) -> Vector:
        return self.latents.estimate(x, self.parts)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        directions = np.eye(x.size) if directions is None else directions
        return self.latents.slopes(x, self.parts, directions)

    def conditional_variance(self, x: Vector) -> Vector | float:
        """What is left when the parameters are known; NaN if that is too dense to compute."""
        try:
            return self.latents.variance(x, self.parts)
        except TooDense:
            return np.nan


def conditional(latents: Latents, variable: Variable) -> tuple[tuple[int, ...], Conditional]:
    """An expression of the model's variables, and its shape."""
    graph = latents.graph
    [output] = graph.express([variable])
    function = GraphFunction(output, graph.space)
    part = LatentFunction(function, output, graph.space)
    return function.array(graph.anchor).shape, Conditional(latents, [part])
