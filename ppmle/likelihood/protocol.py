"""The one interface through which searches and inference see a model."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple, NoReturn, Protocol

from ppmle.arrays import Array, Indices, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood import differences
from ppmle.likelihood.batch import Batched
from ppmle.likelihood.differences import likelihood_steps
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.response.quadrature import NotExact

ROWS_ELSEWHERE = (
    "This needs the rows themselves, but those of a fit from fit_partitions stay on the workers. "
    "Such a fit has summaries, covariances, profiles and tests. For the rest, use ppmle.fit on "
    "as many rows as one machine holds."
)


class Derivatives(Enum):
    """How the information is computed. Each value is what a printed fit says."""

    EXACT_BY_ROWS = "exact, through the rows' predictors"
    EXACT_BY_PRODUCTS = "exact, by Hessian-vector products"
    EXACT_BY_COVARIANCE = "exact, through the mean and the covariance matrix"
    DIFFERENCED_GRADIENT = "differences of the exact gradient"
    DIFFERENCED_VALUE = "differences of the log-likelihood"


class Expansion(NamedTuple):
    """The log-likelihood at a point, with its gradient and minus its Hessian."""

    value: float
    score: Vector
    information: Matrix


class Expansions(NamedTuple):
    """Those of several likelihoods, along a first axis."""

    values: Vector
    scores: Matrix
    informations: Array


class Replicate(NamedTuple):
    """A data set with other weights for its rows, or other responses."""

    weights: Vector | None
    responses: Values


class Batch(Protocol):
    """Likelihoods at ``x + basis @ move``, with a line of ``moves`` for each or one for all."""

    def values(self, moves: Matrix) -> Vector: ...

    def expand(self, moves: Matrix) -> Expansions: ...


class Replicated(Protocol):
    """Evaluates replicates near a point ``x``, along a basis, ``count`` of them at a time."""

    count: int

    def batch(self, replicates: Sequence[Replicate]) -> Batch: ...


class Subsample(NamedTuple):
    """``size`` is the total weight of its rows. ``is_exact`` if rows were only merged."""

    likelihood: "Likelihood"
    size: float
    is_exact: bool


# Given another point and directions there, a row for each element of a score: its covariance with
# the fall in log-likelihood to that point, and then with each element of the score there.
type Covariances = Callable[[Vector, Matrix], Matrix]


class Expectation(Protocol):
    def information(self, x: Vector, basis: Matrix, counts: Vector) -> Matrix:
        """Along the basis, with each row counted so many times. Raises ``NotExact``."""

    def covariances(self, x: Vector, basis: Matrix, counts: Vector) -> Covariances:
        """Those of the score at ``x``, along the basis, if the data came from ``x``."""


class Likelihood(Protocol):
    """A log-likelihood of a flat vector.

    A subclass must give ``size`` and ``value``; the defaults here take differences of whatever
    it provides. No method raises at an impossible point: the value there is -inf.
    """

    size: int
    # The likelihoods that it is the sum of, such as one for each observed variable, if it has any.
    parts: Sequence["Likelihood"] = ()
    # How many times each row counts, if not once.
    weights: Vector | None = None

    def value(self, x: Vector) -> float:
        """The log-likelihood, never NaN."""

    def batched(self, x: Vector) -> Batched | None:
        """``value`` for many points at once, if that is quicker. It is finite at ``x``."""
        return None

    def replicated(self, x: Vector, basis: Matrix, like: Replicate) -> Replicated | None:
        """Many replicates at once, if that is quicker. They change what ``like`` changes."""
        return None

    def score(self, x: Vector) -> Vector:
        return differences.jacobian(self.value, x, None, likelihood_steps(self.value, x))

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        """The expansion in ``x``, or in the ``z`` of ``x + basis @ z``.

        Projecting before summing keeps the digits that an ill-conditioned sum would lose.
        """
        value, score = self.value(x), self.score(x)
        if Derivatives.DIFFERENCED_VALUE in self.derivatives:
            steps = likelihood_steps(self.value, x, basis)
            hessian = differences.hessian_from_values(self.value, x, basis, steps, value)
        else:
            hessian = differences.hessian_from_gradient(self.value, self.score, x, basis)
        return Expansion(value, score if basis is None else score @ basis, -hessian)

    def curvature(self, x: Vector) -> Matrix | None:
        """A positive semidefinite stand-in for the information, for use far from a maximum."""
        return None

    def pointwise(self, x: Vector) -> Vector:
        """The log-likelihood of each independent row, before any weights."""
        self._refuse_rows()

    def scores(self, x: Vector) -> Matrix:
        """The gradient of ``pointwise``: a row for each row."""
        return differences.jacobian(self.pointwise, x, None, likelihood_steps(self.value, x))

    def weighted(self, weights: Vector | None) -> "Likelihood":
        """The likelihood in which each row counts this many times."""
        self._refuse_rows()

    @property
    def row_of_observation(self) -> Indices | None:
        """The row that each observation belongs to, where rows are clusters of them."""
        return None

    def map_blocks[T, *A](
        self, function: Callable[["Likelihood", *A], T], *arguments: *A
    ) -> list[T]:
        """``function(block, *arguments)`` for the likelihood of each block of rows, where it lies.

        Rows in memory are one block. A result may have to travel, so it should be a summary.
        """
        return [function(self, *arguments)]

    def changed_by_block(self, change: Callable[["Likelihood"], "Likelihood"]) -> "Likelihood":
        """The sum of ``change(block)`` over the blocks of rows."""
        return change(self)

    def thinned(self, factor: int) -> "Likelihood | None":
        """An estimate from one row in ``factor``, chosen without a pass over the rows."""
        return None

    def subsample(self, nobs: int, x: Vector, moved: Vector) -> Subsample | None:
        """A multiple of an estimate from a few telling rows, or None if that would gain nothing.

        ``x`` fits well, and ``moved`` is about a standard error from it in each coordinate.
        """
        return None

    def with_data(self, changes: Values) -> "Likelihood":
        """The likelihood of other data of the same shapes, such as a simulated response."""
        raise ModelError("This likelihood cannot be evaluated on other data.")

    def expectations(self) -> list[tuple[Expectation, Vector]]:
        """Each term's expectation over its response, and its rows' weights. Raises ``NotExact``."""
        raise NotExact

    @property
    def unpenalised(self) -> "Likelihood":
        return self

    def penalty(self, x: Vector) -> float:
        """The part of ``value`` that is no log-likelihood."""
        return 0.0

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        """How the information is computed. The terms of a sum may differ in that."""
        return (Derivatives.DIFFERENCED_VALUE,)

    @property
    def has_exact_information(self) -> bool:
        differenced = {Derivatives.DIFFERENCED_GRADIENT, Derivatives.DIFFERENCED_VALUE}
        return differenced.isdisjoint(self.derivatives)

    @property
    def nonsmooth(self) -> "NonsmoothSet | None":
        """Where the graph shows that the likelihood may not be smooth."""
        return None

    @property
    def is_probability(self) -> bool:
        """Whether all of its data are known to be discrete, so that it can never pass 1."""
        return False

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        """Whether its form, or its rows' curvature in the masked coordinates, gives reason."""
        return False

    def _refuse_rows(self) -> NoReturn:
        raise ModelError(
            "This likelihood is one density for all the data, with no term for each observation."
        )


class NonsmoothSet(Protocol):
    """The support boundaries, kinks and steps of a likelihood.

    Each lies where a *margin* is zero: the difference between the two sides of a comparison.
    """

    def smoothed(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        """A smooth likelihood that tends to the true one as ``width`` falls from 1 to 0.

        ``frozen`` keeps the slope but drops the curvature that rounding a kink adds.
        """

    @property
    def boundaries(self) -> VectorFunction | None:
        """Margins that are negative where the likelihood is -inf."""

    @property
    def kinks(self) -> VectorFunction | None:
        """Margins whose sign chooses between two finite expressions."""

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        """For each coordinate that alone sets some margins, the values at which they vanish."""

    @property
    def stepwise(self) -> Mask:
        """The coordinates that act only through comparisons or rounding."""
