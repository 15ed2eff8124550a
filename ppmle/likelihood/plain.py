"""The likelihood of a model with nothing integrated out."""

import copy
from typing import Self

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import IMPOSSIBLE, Values
from ppmle.graph.rewrites.library import with_pymc_rewrites
from ppmle.likelihood import subsample
from ppmle.likelihood.batch import CELLS, Batched, BatchFunction, has_loop
from ppmle.likelihood.expectation import exact_expectation
from ppmle.likelihood.multinormal import multinormal_term
from ppmle.likelihood.nonsmooth import GraphNonsmoothSet
from ppmle.likelihood.protocol import Expectation, Replicate, Replicated, Subsample
from ppmle.likelihood.replicated import replicated_rows
from ppmle.likelihood.terms import TermLikelihood, term_likelihood
from ppmle.likelihood.total import Total
from ppmle.model.data.validation import explain_failure
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Space
from ppmle.model.terms import Term
from ppmle.text.wording import listing

# Thinning saves time only from this many rows, and must leave this many for each parameter.
_THINNED_FROM, _ROWS_PER_PARAMETER = 50_000, 100
# A fit holds about six matrices of the information's size at once.
MOST_PARAMETERS = 15_000
MOST_SCORES = 1_000_000_000
_COPIES = 6


class ModelLikelihood(Total):
    """The sum of a model's terms."""

    parts: tuple[TermLikelihood, ...]

    def __init__(
        self, graph: ModelGraph, *, by_rows: bool | None = None, backend: str = "auto"
    ) -> None:
        parts = [_likelihood_of(term, graph, by_rows, backend) for term in graph.terms]
        super().__init__(parts, [term.n_rows for term in graph.terms])
        self.graph, self.n_rows = graph, sum(self._lengths)
        self._nonsmooth: GraphNonsmoothSet | None = None

    def weighted(self, weights: Vector | None) -> Self:
        self._require_rows()
        changed = super().weighted(weights)
        changed._nonsmooth = None
        return changed

    def with_data(self, changes: Values) -> Self:
        """The likelihood of other data of the same shapes, with no graph built again."""
        changed = copy.copy(self)
        changed.graph, changed._nonsmooth = self.graph.with_data(changes), None
        changed.parts = tuple(part.with_space(changed.graph.space) for part in self.parts)
        return changed

    def batched(self, x: Vector) -> Batched | None:
        graphs = [term.logp for term in self.graph.terms]
        if self.weights is not None or self.n_rows > CELLS or has_loop(graphs):
            return None
        function = BatchFunction(list(map(with_pymc_rewrites, graphs)), self.graph.space, x)
        return function.total if function.is_vectorised else None

    def replicated(self, x: Vector, basis: Matrix, like: Replicate) -> Replicated | None:
        if like.weights is None and self.weights is not None:
            return None
        return replicated_rows(self.parts, x, basis, like.responses)

    def expectations(self) -> list[tuple[Expectation, Vector]]:
        return [(exact_expectation(part), part.counts) for part in self.parts]

    def thinned(self, factor: int) -> Total | None:
        """An estimate from one row in ``factor``, where so few still fix the parameters well."""
        if self.n_rows < max(_THINNED_FROM, factor * _ROWS_PER_PARAMETER * self.size):
            return None
        few = self.n_rows / factor / len(self.parts)
        parts = [part if part.term.n_rows < few else part.thinned(factor) for part in self.parts]
        found = [part for part in parts if part is not None]
        return Total(found) if len(found) == len(parts) else None

    def subsample(self, nobs: int, x: Vector, moved: Vector) -> Subsample | None:
        return subsample.of_terms(self.parts, x, moved)

    def pointwise(self, x: Vector) -> Vector:
        self._require_rows()
        return super().pointwise(x)

    def scores(self, x: Vector) -> Matrix:
        self._require_rows()
        require_dense_scores(self.n_rows, self.size)
        return super().scores(x)

    @property
    def nonsmooth(self) -> GraphNonsmoothSet:
        if self._nonsmooth is None:
            self._nonsmooth = GraphNonsmoothSet(self.parts, self.graph.anchor)
        return self._nonsmooth

    def _require_rows(self) -> None:
        if names := [part.term.name for part in self.parts if not part.term.is_divisible]:
            raise ModelError(
                f"PyMC gives one log density for the whole of {listing(names)}, so the likelihood "
                "has no term for each observation."
            )


def _likelihood_of(
    term: Term, graph: ModelGraph, by_rows: bool | None, backend: str
) -> TermLikelihood:
    try:
        if by_rows is None and (normal := multinormal_term(term, graph.space, graph.anchor)):
            return normal
        return term_likelihood(term, graph.space, graph.anchor, by_rows=by_rows, backend=backend)
    except IMPOSSIBLE as error:
        raise ModelError(explain_failure(graph, term, error)) from None


def require_dense_information(space: Space) -> None:
    if space.size <= MOST_PARAMETERS:
        return
    name, where = max(space.slices.items(), key=lambda item: item[1].stop - item[1].start)
    raise ModelError(
        f"The model has {space.size:,} parameters, {where.stop - where.start:,} of them in "
        f"{name}, and the limit is {MOST_PARAMETERS:,}: their information matrix is dense, and "
        f"working with it would take {_gigabytes(_COPIES * space.size**2)}. Merge levels, or "
        f"give {name} a prior whose scale is estimated, so that it is integrated out."
    )


def require_dense_scores(n_rows: int, n_parameters: int) -> None:
    if (count := n_rows * n_parameters) > MOST_SCORES:
        raise ModelError(
            f"This needs the score of each of {n_rows:,} rows in each of {n_parameters:,} "
            f"parameters, which would take {_gigabytes(count)}; the limit is "
            f"{_gigabytes(MOST_SCORES)}. The model-based errors and the bootstrap need none."
        )


def _gigabytes(numbers: int) -> str:
    return f"{8 * numbers / 1e9:,.0f} GB"
