"""Everything that is needed to evaluate or maximise a fit's likelihood again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.graph.pickling import HoldsGraphs
from ppmle.likelihood.protocol import ROWS_ELSEWHERE, Likelihood
from ppmle.model.latent.variances import VarianceParameter
from ppmle.model.reader import Declaration, ModelGraph
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.objective import Objective, Settings, VarianceComponent
from ppmle.optimize.solution import Solution
from ppmle.problem.mixture_starts import mixture_starts
from ppmle.problem.options import Options
from ppmle.problem.rows.blocks import Blocks, InMemory
from ppmle.tolerances import NEGLIGIBLE_LOGLIK

if TYPE_CHECKING:
    # A problem and its latents refer to each other.
    from ppmle.problem.latent.interface import Latents

_UNCOUNTED_ROWS = 50  # Stands in for the number of observations where a Potential hides it.

type Solved = tuple[Problem, Solution]


@dataclass(frozen=True, eq=False)
class Problem(HoldsGraphs):
    """A likelihood to maximise, with the model that it came from.

    ``likelihood`` takes the coordinates of ``space``, and ``box`` bounds or fixes them.
    ``space`` is the declared one, less any variables that are integrated out. Names, supports and
    Deterministics are in ``declared``; ``graph`` and ``blocks`` are for what needs the rows.
    """

    declared: Declaration
    space: Space
    likelihood: Likelihood
    box: Box
    latent_kind: type["Latents"]
    nobs: int | None
    options: Options = field(default_factory=Options)
    # The parameters along which a second maximum is looked for, at zero or away from it.
    variances: tuple[VarianceParameter, ...] = ()
    # The parameters that are scanned for other maxima, which lie close together.
    periods: tuple[str, ...] = ()
    settings: Settings = field(default_factory=Settings)
    # Lines for the printed fit, after those of the latents.
    notes: tuple[str, ...] = ()
    # The restrictions that the box cannot hold.
    conditions: Conditions = field(default_factory=Conditions.none)
    # How far a finer rule would move the estimates, in standard errors. It is NaN if there is no
    # finer rule, and None if that was never asked.
    approximation_error: float | None = None
    # The rows, if they are not in memory.
    partitions: Blocks | None = None

    @property
    def has_rows(self) -> bool:
        """Whether this process holds the rows."""
        return self.partitions is None

    @property
    def graph(self) -> ModelGraph:
        """The model with all its rows. Raises ``ModelError`` if they are elsewhere."""
        if not isinstance(self.declared, ModelGraph):
            raise ModelError(ROWS_ELSEWHERE)
        return self.declared

    @property
    def blocks(self) -> Blocks:
        return self.partitions or InMemory(self)

    @property
    def latents(self) -> "Latents":
        """What is integrated out, which may be nothing."""
        return self.latent_kind(self)

    @property
    def objective(self) -> Objective:
        """All that a search needs, in plain arrays."""
        space, n_rows = self.space, self.n_rows
        count = self.nobs or _UNCOUNTED_ROWS
        matrices = space.with_chart(charts.CholeskyFactor, charts.CovarianceMatrix)
        weights, ordered = space.with_chart(charts.Simplex), space.with_chart(charts.Ordered)
        locations = [p for p in ordered if np.isinf(p.chart.limits[0]).all()]
        terms = self.graph.terms if self.has_rows else ()
        return Objective(
            self.likelihood,
            self.box,
            self.conditions,
            self.settings,
            nobs=self.nobs or n_rows,
            n_rows=n_rows,
            variables=space.slices,
            least=space.box[0],
            whole_numbers=tuple(np.flatnonzero(space.discrete).tolist()),
            variances=tuple(
                VarianceComponent(space.slices[v.name], v.is_log, v.n_latents or count)
                for v in self.variances
            ),
            periods=tuple(space.slices[name] for name in self.periods),
            cholesky_factors=tuple(space.slices[p.name] for p in matrices),
            weights_and_gaps=tuple(space.slices[p.name] for p in [*weights, *locations]),
            mixture_starts=partial(mixture_starts, space, terms) if self.is_mixture else None,
            initial=lambda: space.coordinates(self.initial),
            known_limit=self.known_limit,
        )

    def known_limit(self, objective: Objective, x: Vector) -> Solution | None:
        """``Latents.known_limit``, within the box that a search has narrowed this problem to."""
        return replace(self, box=objective.box, settings=objective.settings).latents.known_limit(x)

    @property
    def initial(self) -> Vector:
        """PyMC's initial values of the parameters, on the natural scale."""
        return self.space.layout.join(self.declared.space.layout.split(self.declared.initial))

    def require_unchanged(self, solution: Solution, purpose: str) -> None:
        """Refuse to go on if the user has edited data that the fit could not copy."""
        self.declared.require_unchanged(purpose)
        # Elsewhere the log-likelihood may be a limit, which no point attains.
        if not (solution.is_regular and self.has_rows and self.graph.has_black_box):
            return
        value = self.likelihood.value(solution.point)
        if not np.isclose(value, solution.loglik, rtol=0, atol=NEGLIGIBLE_LOGLIK):
            raise ModelError(
                f"{purpose or 'This'} needs the likelihood that was fitted, but at the estimate "
                f"its logarithm is now {value:.10g}, not {solution.loglik:.10g}. Something that "
                "the model's own Python function reads has changed since. Fit again."
            )

    def with_data(self, changes: Mapping[Any, Any]) -> "Problem":
        """The same problem for other data of the same shapes, such as a simulated response."""
        graph = self.graph.with_data(changes)
        space = graph.space if self.space is self.graph.space else self.space
        likelihood = self.likelihood.with_data(changes)
        return replace(self, declared=graph, space=space, likelihood=likelihood)

    @property
    def n_rows(self) -> int:
        """The size of the data, as a measure of work."""
        return self.blocks.n_rows

    @property
    def is_mixture(self) -> bool:
        """Whether it has components that can swap roles, and so is searched from many starts."""
        return self.latent_kind.is_mixture or self.blocks.is_mixture
