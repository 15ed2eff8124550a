"""What a search is given: a likelihood, where to look, and what is known of its shape."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arrays import Mask, Subscript, Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.solution import Solution
from ppmle.workers import Workers

METHODS = ("newton", "bhhh", "l-bfgs", "nelder-mead")

_MOST_VARIANCES = 50  # Each element costs a profile, so a longer vector is not followed.


@dataclass(frozen=True)
class Settings:
    """``tolerance`` is the distance from the maximum, in standard errors, that is near enough."""

    method: str = "newton"
    tolerance: float = 1e-8
    max_iterations: int = 1000
    # What hears of each step, and where a multistart climbs. Set only while a fit is under way.
    on_step: Callable[[float], None] | None = None
    workers: Workers = None
    # Whether quasi-Newton steps may stand in for costly Hessians. No diagnosis can read their path.
    by_secants: bool = False


class VarianceComponent(NamedTuple):
    """The coordinates of a spread that can vanish while the data still vary."""

    where: slice
    is_log: bool
    # How many random effects or observations it spreads.
    n_effects: int


@dataclass(frozen=True, eq=False)
class Objective:
    """A likelihood to maximise within a box and under conditions. The rest is optional advice."""

    likelihood: Likelihood
    box: Box
    conditions: Conditions = field(default_factory=Conditions.none)
    settings: Settings = field(default_factory=Settings)
    # The number of observations, which sets how far apart starts lie, and the cost of a pass.
    nobs: float = 1
    n_rows: int = 1
    # The coordinates of each variable, by the name that an error should use.
    variables: dict[str, slice] = field(default_factory=dict)
    # The least value that the model itself allows each coordinate, whatever the box holds.
    least: Vector | float = -np.inf
    # The coordinates that are found by trying every value.
    whole_numbers: tuple[int, ...] = ()
    # Along these a second maximum is looked for, at zero or away from it.
    variances: tuple[VarianceComponent, ...] = ()
    # Periods and frequencies. Along these, maxima lie close together.
    periods: tuple[slice, ...] = ()
    # The coordinates of each covariance matrix that is held as its lower triangular factor.
    cholesky_factors: tuple[slice, ...] = ()
    # Coordinates that have a bound but are no scales: of a simplex, or of ordered locations.
    weights_and_gaps: tuple[slice, ...] = ()
    # For a mixture, endless further starts, given the best point so far.
    mixture_starts: Callable[[Box, Vector, np.random.Generator], Iterator[Vector]] | None = None
    # A start that owes nothing to any data, for when a warm one fails.
    initial: Callable[[], Vector] | None = None
    # Given a start, the limit that the likelihood nears where no search could follow it, if any.
    known_limit: Callable[["Objective", Vector], Solution | None] | None = None

    def fixing(self, which: Subscript, values: ArrayLike) -> "Objective":
        return replace(self, box=self.box.fixing(which, values))

    def seen_as(self, likelihood: Likelihood, box: Box | None = None) -> "Objective":
        """With a likelihood that stands in for its own, and so has no known limit."""
        return replace(self, likelihood=likelihood, box=box or self.box, known_limit=None)

    @property
    def is_mixture(self) -> bool:
        return self.mixture_starts is not None

    @cached_property
    def is_whole(self) -> Mask:
        return np.isin(np.arange(self.likelihood.size), self.whole_numbers)

    @cached_property
    def is_log_variance(self) -> Mask:
        mask = np.zeros(self.likelihood.size, dtype=bool)
        for variance in self._followed_variances:
            mask[variance.where] = variance.is_log
        return mask

    @cached_property
    def n_effects(self) -> Vector:
        """For each free coordinate that is a variance, how many effects it spreads; else 0."""
        counts = np.zeros(self.likelihood.size)
        for where, is_log, count in self._followed_variances:
            counts[where] = count * (self.box.bounded[where] | is_log | (counts[where].size == 1))
        return np.where(self.box.free & ~self.is_whole, counts, 0.0)

    def log_scale(self, x: Vector, j: int) -> Box:
        """A box that gives variance ``j`` a log scale, and holds the others that are on a bound."""
        box, held = self.box, self.box.touching(x) & (np.arange(x.size) != j)
        if not (box.bounded[j] or self.is_log_variance[j]):
            box = box.narrowed(j, *((-np.inf, 0.0) if x[j] < 0 else (0.0, np.inf)))
        return box.holding(held, x)

    @property
    def _followed_variances(self) -> Iterator[VarianceComponent]:
        for variance in self.variances:
            where = variance.where
            if where in self.cholesky_factors or where.stop - where.start <= _MOST_VARIANCES:
                yield variance
