"""The independent blocks that discrete latents fall into, and the joint states of a block.

All blocks go through their states together. Each latent element has a *slot* in its block, and a
state gives each slot one of its variable's *nodes*, the values over which that is summed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from ppmle.arrays import Array, Indices, Matrix, Vector, positions
from ppmle.graph.analysis.ties import NONE, tied_sets
from ppmle.model.space import Space

# The most joint states of a block, and of states times rows: each array of a sum has that many.
MOST_STATES, MOST_CELLS = 2**14, 2**25
FIRST_WIDTH = 16  # A count is summed over its least value, and at least this many others.


@dataclass(frozen=True, eq=False)
class Discrete:
    """A latent variable: the graph input that holds it, and the range of each element."""

    name: str
    symbol: Variable
    lower: Array
    upper: Array

    @property
    def is_count(self) -> bool:
        """Whether it has no greatest value."""
        return bool(np.isinf(self.upper).any())

    @property
    def fewest_nodes(self) -> int:
        return 1 + FIRST_WIDTH if self.is_count else int((self.upper - self.lower).max()) + 1


class Nodes(NamedTuple):
    """A column of values for each element. A node stands for ``weights`` values, perhaps none."""

    values: Matrix
    weights: Matrix


def all_values(latent: Discrete) -> Nodes:
    lower, upper = latent.lower.ravel(), latent.upper.ravel()
    values = lower + np.arange((upper - lower).max() + 1)[:, None]
    return Nodes(np.minimum(values, upper), (values <= upper).astype(float))


class States(NamedTuple):
    """Each latent's value in each state, and the log weight of each state in each block."""

    nodes: Sequence[Nodes]
    values: list[Array]
    log_weights: Matrix


class Blocks:
    """The blocks of some arrays of rows, numbered in the order of their first rows.

    A row that depends on no latent is a block of its own.
    """

    def __init__(
        self, latents: Sequence[Discrete], rows: Sequence[Variable], space: Space, x: Vector
    ) -> None:
        """``space`` is that of the parameters, with some value for each latent among its data."""
        self.latents = latents
        starts = accumulate((latent.lower.size for latent in latents), initial=0)
        labels = {v.symbol: k + positions(v.lower.shape) for v, k in zip(latents, starts)}  # noqa: B905
        sets, of_rows = tied_sets(rows, labels, space.inputs, space.values(x))
        flat = np.concatenate([*map(np.ravel, of_rows), sets])
        self.n_rows = flat.size - sets.size
        codes = pd.factorize(np.where(flat == NONE, -1 - np.arange(flat.size), flat))[0]
        *split, of_label = np.split(codes, np.cumsum([own.size for own in of_rows]))
        self.count = int(codes.max()) + 1
        self.of_rows = [own.reshape(old.shape) for own, old in zip(split, of_rows, strict=True)]
        self.of_elements = [of_label[own.ravel()] for own in labels.values()]
        self._ranks = [_ranks(own) for own in self.of_elements]
        # The latent that each slot belongs to.
        self.owners = [k for k, own in enumerate(self._ranks) for _ in range(own.max() + 1)]

    @cached_property
    def sizes(self) -> Indices:
        """The number of latent elements in each block."""
        return np.bincount(np.concatenate(self.of_elements), minlength=self.count)

    def slots(self, k: int) -> Indices:
        """That of each element of the k-th latent."""
        return self.owners.index(k) + self._ranks[k]

    def can_hold(self, n_nodes: Sequence[int]) -> bool:
        """Whether a sum with this many nodes for each latent is small enough."""
        n_states = prod(n_nodes[k] for k in self.owners)
        return n_states <= MOST_STATES and n_states * self.n_rows <= MOST_CELLS

    def shape(self, nodes: Sequence[Nodes]) -> tuple[int, ...]:
        """That of a table of states by blocks, with an axis for each slot."""
        return *(len(nodes[k].values) for k in self.owners), self.count

    def states(self, nodes: Sequence[Nodes]) -> States:
        *lengths, _ = self.shape(nodes)
        digits = np.indices(lengths).reshape(len(lengths), -1)
        values, log_weights = [], np.zeros((digits.shape[1], self.count))
        for k, (latent, own) in enumerate(zip(self.latents, nodes, strict=True)):
            chosen = np.take_along_axis(own.values, digits[self.slots(k)].T, axis=0)
            values.append(chosen.reshape(-1, *latent.lower.shape))
        for slot, k in enumerate(self.owners):
            # A block with no element in this slot counts only once along it.
            weights = np.eye(lengths[slot], 1).repeat(self.count, axis=1)
            is_here = self.slots(k) == slot
            weights[:, self.of_elements[k][is_here]] = nodes[k].weights[:, is_here]
            with np.errstate(divide="ignore"):
                log_weights += np.log(weights)[digits[slot]]
        return States(nodes, values, log_weights)

    def marginals(self, k: int, nodes: Sequence[Nodes], probabilities: Matrix) -> Matrix:
        """The probability of each node of each element of the k-th latent."""
        table, slots = probabilities.reshape(self.shape(nodes)), self.slots(k)
        found = np.empty(nodes[k].values.shape)
        for slot in np.unique(slots):
            others = tuple(axis for axis in range(table.ndim - 1) if axis != slot)
            found[:, slots == slot] = table.sum(others)[:, self.of_elements[k][slots == slot]]
        return found


def _ranks(codes: Indices) -> Indices:
    """How many earlier elements have the same code."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty_like(codes)
    ranks[order] = np.arange(codes.size) - np.searchsorted(codes[order], codes[order])
    return ranks
