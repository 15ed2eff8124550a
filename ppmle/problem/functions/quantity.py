"""The one record for a labelled function of the parameters, and for its estimates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.layout import Field


@dataclass(frozen=True, eq=False)
class Estimates:
    """Their covariance is ``cov_factor`` times its transpose. An undefined row of it is NaN."""

    value: Vector
    cov_factor: Matrix
    is_undefined: Mask

    @classmethod
    def unknown(cls, size: int) -> Self:
        return cls(np.full(size, np.nan), np.zeros((size, 0)), np.ones(size, dtype=bool))

    @property
    def se(self) -> Vector:
        variance = np.einsum("ij,ij->i", self.cov_factor, self.cov_factor)
        return np.where(self.is_undefined, np.nan, np.sqrt(variance))

    def __getitem__(self, rows: Indices | slice) -> "Estimates":
        return Estimates(self.value[rows], self.cov_factor[rows], self.is_undefined[rows])

    def without_errors(self, where: Mask) -> "Estimates":
        """The same, with no standard error for these elements either."""
        undefined = self.is_undefined | where
        factor = np.where(undefined[:, None], np.nan, self.cov_factor)
        return Estimates(self.value, factor, undefined)


@dataclass(frozen=True, eq=False)
class Quantity:
    """A parameter, a Deterministic, a prediction or a user's function; or some elements of one.

    Attributes:
        variable: The labels of the whole variable.
        positions: The flat positions in it of the elements that the arrays here describe.
        lower: The lower end of each element's range; NaN if there is no formula to read it from.
        upper: The upper end.
        estimates: NaN before there is a fit.
        whole: The whole variable as a function of the point, with any random effects at their
            modes. A fit that was loaded without its model has none.
        null: The values to test by default, where they need not be found from the function.
        given_effects: If it depends on random effects, the whole variable as a function of the
            model's full point, effects included. Only the standard errors of ``estimates`` then
            mean anything.
    """

    variable: Field
    positions: Indices
    lower: Vector
    upper: Vector
    estimates: Estimates
    whole: VectorFunction | None
    is_parameter: bool = False
    null: Vector | None = None
    given_effects: VectorFunction | None = None

    @classmethod
    def of(
        cls,
        variable: Field,
        limits: tuple[Vector | float, Vector | float],
        function: VectorFunction | None,
        estimates: Estimates | None = None,
    ) -> Self:
        """All the elements of a variable."""
        size = variable.size
        lower, upper = (np.full(size, end, dtype=float) for end in limits)
        found = estimates or Estimates.unknown(size)
        return cls(variable, np.arange(size), lower, upper, found, function)

    def take(self, kept: Indices) -> Self:
        """Those at these places among its own elements."""
        if kept.size == self.size and np.array_equal(kept, np.arange(self.size)):
            return self
        return replace(
            self,
            positions=self.positions[kept],
            lower=self.lower[kept],
            upper=self.upper[kept],
            estimates=self.estimates[kept],
            null=None if self.null is None else self.null[kept],
        )

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def size(self) -> int:
        return self.positions.size

    @property
    def labels(self) -> list[str]:
        return [self.variable.labels[k] for k in self.positions.tolist()]

    @cached_property
    def field(self) -> Field:
        """The dims and coords of its own elements."""
        return self.variable.take(self.positions)

    @property
    def function(self) -> VectorFunction:
        """Its own elements as a function of the point."""
        if self.whole is None:
            raise ModelError(f"{self.name} needs the model: load it with load(path, model=model).")
        return self.whole.picked(self.positions)

    @property
    def is_random(self) -> bool:
        return self.given_effects is not None

    # The rest are the numbers of a single element, and fail for several.

    @property
    def label(self) -> str:
        [label] = self.labels
        return label

    @property
    def mle(self) -> float:
        [value] = self.estimates.value
        return value

    @property
    def se(self) -> float:
        [se] = self.estimates.se
        return se

    @property
    def bounds(self) -> tuple[float, float]:
        [lower], [upper] = self.lower, self.upper
        return lower, upper

    @property
    def is_fixed(self) -> bool:
        return self.se == 0


def random_quantity(name: str) -> ModelError:
    return ModelError(
        f"{name} depends on random effects, so it is no function of the parameters, and has no "
        "profile, test, constraint or function. See ppmle.summary or ppmle.latent_summary."
    )
