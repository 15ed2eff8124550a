"""Discrete latents, which are summed out, and their exact distribution given the data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import add
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.likelihood import differences
from ppmle.likelihood.summed import SummedLikelihood
from ppmle.model.discrete.moments import Moments
from ppmle.model.discrete.outcomes import Outcomes
from ppmle.model.discrete.states import States
from ppmle.model.discrete.windows import TAIL
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.model.space import Space
from ppmle.problem.latent.interface import CannotDraw, LatentFunction, Latents
from ppmle.problem.problem import Problem, Solved
from ppmle.problem.starts import Starts, usable_start
from ppmle.text.wording import counted, listing


class DiscreteLatents(Latents):
    """The estimate of a function of them is its mean, given the parameters and the data."""

    are_discrete: ClassVar[bool] = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.likelihood, SummedLikelihood)
        self._likelihood, self._joint = problem.likelihood, problem.likelihood.joint
        self._blocks = self._joint.blocks
        self._moments: dict[LatentFunction, Moments] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        sizes = (f"{v.name} ({counted(v.lower.size, 'value')})" for v in self._joint.latents)
        blocks = counted(int(np.count_nonzero(self._blocks.sizes)), "independent block")
        tails = f"but for tails of under {TAIL:g} of each" if self._joint.has_counts else "exactly"
        return (f"Summed out: {listing(sizes, 12)}, in {blocks}, {tails}.",)

    def solve(self, starts: Starts) -> Solved:
        summed = replace(self.problem, declared=self._likelihood.plain.graph)
        return self.problem, self._maximum(usable_start(summed, starts.initvals), starts)

    @cached_property
    def graph(self) -> ModelGraph:
        graph = self.problem.graph
        latents = (graph.space.parameter(latent.name) for latent in self._joint.latents)
        space = Space((*self.problem.space.parameters, *latents), graph.data)
        initial = space.layout.join(graph.space.layout.split(graph.initial))
        return replace(graph, space=space, initial=initial, given_terms=tuple(data_terms(graph)))

    def point(self, x: Vector) -> Vector:
        if (found := self._posterior(x, every_value=True)) is None:
            return np.append(x, np.full(self.graph.space.size - x.size, np.nan))
        return np.append(x, self._values(found[0], found[1].argmax(axis=0)))

    def moves(self, x: Vector, directions: Matrix) -> Matrix:
        return np.pad(directions, [(0, self.graph.space.size - x.size), (0, 0)])

    def draws(self, points: Matrix, rng: np.random.Generator) -> Matrix:
        """A point of ``graph`` for each row of parameters, with latents drawn given the data."""
        drawn = np.empty((len(points), self.graph.space.size))
        for row, x in zip(drawn, points, strict=True):
            if (found := self._posterior(x, every_value=True)) is None:
                raise CannotDraw(
                    f"at some draws the data are impossible, or leave {listing(self.names)} too "
                    "many values to list"
                )
            below = found[1].cumsum(axis=0)
            chosen = (below <= rng.random(self._blocks.count) * below[-1]).sum(axis=0)
            row[:] = np.append(x, self._values(found[0], chosen))
        return drawn

    def probabilities(self, x: Vector) -> dict[str, Outcomes]:
        found, outcomes = self._posterior(x, every_value=True), {}
        for k, latent in enumerate(self._joint.latents):
            values = chances = np.full((1, latent.lower.size), np.nan)
            if found is not None:
                nodes = found[0].nodes
                values, chances = nodes[k].values, self._blocks.marginals(k, nodes, found[1])
            outcomes[latent.name] = Outcomes(values, chances, bool(found) and not latent.is_count)
        return outcomes

    def estimate(self, x: Vector, parts: Sequence[LatentFunction]) -> Vector:
        return reduce(add, (part.weighted(self._mean_and_variance(x, part)[0]) for part in parts))

    def slopes(self, x: Vector, parts: Sequence[LatentFunction], directions: Matrix) -> Matrix:
        box, centre = self.problem.box, self.estimate(x, parts)
        inside = differences.restricted(
            lambda y: self.estimate(y, parts), box.contains, centre.size
        )
        steps = differences.likelihood_steps(self._likelihood.value, x, directions) / 10
        return differences.jacobian(inside, x, directions, steps, differences.SECOND_ORDER, centre)

    def variance(self, x: Vector, parts: Sequence[LatentFunction]) -> Vector | float:
        if len(parts) > 1 or parts[0].weights is not None:
            return np.nan
        return self._mean_and_variance(x, parts[0])[1]

    def pointwise(self, x: Vector) -> Vector:
        space = self.graph.space
        return space.flat_values(space.program([t.logp for t in self.graph.terms]), self.point(x))

    def _mean_and_variance(self, x: Vector, part: LatentFunction) -> Matrix:
        if part not in self._moments:
            self._moments[part] = Moments(part.rows, self._joint)
        moments, found = self._moments[part], self._posterior(x)
        return np.full((2, moments.size), np.nan) if found is None else moments(x, *found)

    def _posterior(self, x: Vector, *, every_value: bool = False) -> tuple[States, Matrix] | None:
        """The probability of each state in each block, unless the data are impossible."""
        found = self._likelihood.states_at(x, every_value=every_value)
        if found is None or not np.isfinite(found.table.max(axis=0)).all():
            return None
        return found.states, softmax(found.table, axis=0)

    def _values(self, states: States, chosen: Indices) -> Vector:
        """Those of all the latents, when each block is in its chosen state."""
        pairs = zip(states.values, self._blocks.of_elements, strict=True)
        return np.concatenate(
            [own.reshape(len(own), -1)[chosen[at], np.arange(at.size)] for own, at in pairs]
        )


class Labels(DiscreteLatents):
    """Discrete latents of which some choose among a few kinds, as the labels of a mixture do."""

    is_mixture: ClassVar[bool] = True
