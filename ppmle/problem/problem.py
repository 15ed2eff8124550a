"""Everything that is needed to evaluate or maximise a fit's likelihood again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ppmle.arrays import Mask
from ppmle.errors import ModelError
from ppmle.graph.pickling import HoldsGraphs
from ppmle.likelihood.protocol import Likelihood
from ppmle.model.latent.variances import Variance
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Space
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.local.search import Settings
from ppmle.optimize.solution import Solution
from ppmle.workers import Workers

# Too little to move a test or an interval, and above the noise of a solver inside a black box.
_NEGLIGIBLE_LOGLIK_CHANGE = 1e-3


@dataclass(frozen=True, eq=False)
class Problem(HoldsGraphs):
    """``likelihood`` takes the coordinates of ``space``; ``box`` also holds what is fixed.

    ``space`` is the graph's own, less any variables that are integrated out.
    """

    graph: ModelGraph
    space: Space
    likelihood: Likelihood
    box: Box
    nobs: int | None
    settings: Settings = field(default_factory=Settings)
    # The arguments that made this problem, where they were not left at their defaults.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Lines for the printed fit, such as what was integrated out.
    notes: tuple[str, ...] = ()
    # The restrictions that the box cannot hold. Only ``solve_restricted`` honours them.
    conditions: Conditions = field(default_factory=Conditions.none)
    # Where a multistart climbs. Set only while a fit is under way.
    workers: Workers = None
    # The parameters along which a second maximum is looked for, at zero or away from it.
    variances: tuple[Variance, ...] = ()

    def require_unchanged(self, solution: Solution, purpose: str) -> None:
        """Refuse to go on if the user has edited data that the fit could not copy."""
        self.graph.require_unchanged(purpose)
        # Elsewhere the log-likelihood may be a limit, which no point attains.
        if not (solution.is_regular and self.graph.has_black_box):
            return
        value = self.likelihood.value(solution.point)
        if not np.isclose(value, solution.loglik, rtol=0, atol=_NEGLIGIBLE_LOGLIK_CHANGE):
            raise ModelError(
                f"{purpose or 'This'} needs the likelihood that was fitted, but at the estimate "
                f"its logarithm is now {value:.10g}, not {solution.loglik:.10g}. Something that "
                "the model's own Python function reads has changed since. Fit again."
            )

    def with_data(self, changes: Mapping[Any, Any]) -> "Problem":
        """The same problem for other data of the same shapes, such as a simulated response."""
        graph = self.graph.with_data(changes)
        space = graph.space if self.space is self.graph.space else self.space
        return replace(
            self, graph=graph, space=space, likelihood=self.likelihood.with_data(changes)
        )

    @property
    def n_rows(self) -> int:
        """The size of the data, as a measure of work."""
        return max(self.graph.nobs or 0, sum(term.n_rows for term in self.graph.terms))

    @property
    def is_mixture(self) -> bool:
        return any(term.is_mixture for term in self.graph.terms)

    @property
    def rebounded(self) -> Mask:
        """The natural elements whose bounds came from bounds=, and not from a prior."""
        layout = self.space.layout
        mask = np.zeros(layout.size, dtype=bool)
        for key in self.options.get("bounds", ()):
            mask[layout.locate(getattr(key, "name", key))] = True
        return mask
