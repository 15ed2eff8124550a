"""The likelihood of a model whose discrete latents are summed out, block by block."""

import copy
from functools import partial
from typing import Self

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood.batch import Batched
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood, NonsmoothSet, Subsample
from ppmle.model.discrete.joint import DiscreteJoint
from ppmle.model.discrete.tables import BoundTable
from ppmle.model.discrete.windows import Settled, first_windows, nodes_in, settled
from ppmle.model.families import is_discrete
from ppmle.model.response.declared import data_terms
from ppmle.text.wording import listing

# On a bound, such as a sensitivity of 1, a state can have probability 0 and still a slope, which
# its logarithm has lost. Derivatives are taken this far inside, where they keep seven digits.
_INSIDE = 1e-9


class SummedLikelihood(Likelihood):
    """Its rows are the blocks. ``plain`` is the likelihood of the graph that does the sums."""

    def __init__(self, joint: DiscreteJoint, backend: str) -> None:
        self.joint, self.size = joint, joint.space.size
        self._windows = first_windows(joint.blocks)
        graph = joint.summed(joint.blocks.states(nodes_in(joint.blocks, self._windows)))
        # A likelihood by rows takes long to bind to another window.
        by_rows = False if self._windows else None
        self._take(ModelLikelihood(graph, by_rows=by_rows, backend=backend))
        self._table: BoundTable | None = None

    def _take(self, plain: ModelLikelihood) -> None:
        self.plain, self.weights = plain, plain.weights
        self.parts = () if self._windows else plain.parts
        # The last point, the windows that it needed, and the likelihood in them.
        self._last = b"", self._windows, plain

    def states_at(self, x: Vector, *, every_value: bool = False) -> Settled | None:
        """The states that hold all of each block's sum, with their joint densities."""
        self._table = table = self._table or BoundTable(self.joint.table, self.plain.graph.space)
        windows, blocks = self._last[1], self.joint.blocks
        # On a bound a count may have a single possible value, which no search would come upon.
        near = self._inside(x) if windows else x
        found = settled(blocks, partial(table, near), windows, every_value=every_value)
        if found is None or (near == x).all():
            return found
        return found._replace(table=table(x, found.states))

    def _at(self, x: Vector) -> ModelLikelihood | None:
        """The likelihood whose windows suit this point, if any do."""
        key, windows, plain = self._last
        if not windows or key == x.tobytes():
            return plain
        if (found := self.states_at(x)) is None:
            return None
        if found.windows is not windows:
            plain = self.plain.with_data(self.joint.table.data(found.states))
        self._last = x.tobytes(), found.windows, plain
        return plain

    def _inside(self, x: Vector) -> Vector:
        lower, upper = self.joint.space.box
        margin = _INSIDE * np.minimum(upper - lower, 1) * ~self.joint.space.discrete
        is_moved = np.isfinite(upper - lower) | (x == lower) | (x == upper)
        is_moved &= (lower <= x) & (x <= upper)
        return np.where(is_moved, np.clip(x, lower + margin, upper - margin), x)

    def value(self, x: Vector) -> float:
        return -np.inf if (plain := self._at(x)) is None else plain.value(x)

    def batched(self, x: Vector) -> Batched | None:
        return None if self._windows else self.plain.batched(x)

    def score(self, x: Vector) -> Vector:
        plain = self._at(x := self._inside(x))
        return np.full(x.size, np.nan) if plain is None else plain.score(x)

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        if (plain := self._at(inside := self._inside(x))) is None:
            size = x.size if basis is None else basis.shape[1]
            return Expansion(self.value(x), np.full(size, np.nan), np.full((size, size), np.nan))
        found = plain.expand(inside, basis)
        return found if (inside == x).all() else found._replace(value=self.value(x))

    def pointwise(self, x: Vector) -> Vector:
        self._require_rows()
        plain = self._at(x)
        return np.full(self.plain.n_rows, -np.inf) if plain is None else plain.pointwise(x)

    def scores(self, x: Vector) -> Matrix:
        self._require_rows()
        plain = self._at(x := self._inside(x))
        return np.full((self.plain.n_rows, x.size), np.nan) if plain is None else plain.scores(x)

    def weighted(self, weights: Vector | None) -> Self:
        self._require_rows()
        return self._with(self.plain.weighted(weights))

    def with_data(self, changes: Values) -> Self:
        changed = self._with(self.plain.with_data(changes))
        changed._table = None
        return changed

    def _with(self, plain: ModelLikelihood) -> Self:
        changed = copy.copy(self)
        if self._windows:
            changed._windows = windows = self._last[1]
            blocks = self.joint.blocks
            plain = plain.with_data(self.joint.table.data(blocks.states(nodes_in(blocks, windows))))
        changed._take(plain)
        return changed

    @property
    def row_of_observation(self) -> Indices | None:
        return self.joint.row_of_observation

    def thinned(self, factor: int) -> Likelihood | None:
        return None if self._windows else self.plain.thinned(factor)

    def subsample(self, nobs: int, x: Vector, moved: Vector) -> Subsample | None:
        return None if self._windows else self.plain.subsample(nobs, x, moved)

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return self.plain.derivatives

    @property
    def nonsmooth(self) -> NonsmoothSet:
        return self._last[2].nonsmooth

    @property
    def is_probability(self) -> bool:
        laws = (term.distribution for term in data_terms(self.joint.graph))
        return all(law is not None and is_discrete(law) for law in laws)

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return not all(latent.is_count for latent in self.joint.latents)

    def _require_rows(self) -> None:
        if names := [term.name for term in data_terms(self.joint.graph) if not term.is_divisible]:
            raise ModelError(
                f"PyMC gives one log density for the whole of {listing(names)}, so the likelihood "
                "has no term for each observation."
            )
