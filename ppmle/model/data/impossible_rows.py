"""Says which rows make a likelihood zero or NaN, and why."""

from functools import cached_property

import numpy as np
from pytensor.graph.traversal import ancestors

from ppmle.arrays import Array, Mask, Vector
from ppmle.graph.evaluation.program import IMPOSSIBLE, Program
from ppmle.model.data.validation import bad_predictor, data_value, is_float_array
from ppmle.model.reader import ModelGraph
from ppmle.model.terms import Term
from ppmle.text.wording import listing, row_numbers


def explain_failure(graph: ModelGraph, term: Term, error: Exception) -> str:
    """Why a term cannot be computed at all: most often, lengths or indices that disagree."""
    arrays = {
        v.name: data_value(graph, v) for v in ancestors([term.logp]) if v.name and not v.owner
    }
    shapes = [
        f"{name} {x.shape}" for name, x in arrays.items() if isinstance(x, np.ndarray) and x.ndim
    ]
    return (
        f"The likelihood of {term.name} cannot be computed: {str(error).splitlines()[0]}. Check "
        f"the shapes and indices of its data{': ' * bool(shapes)}{listing(shapes, 10)}."
    )


class RowChecker:
    """The log density of each row, for when the total is not finite."""

    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        self._fewest: tuple[float, Vector] | None = None
        self._computed: set[Term] = set()
        self._errors: dict[Term, Exception] = {}

    def check_predictors(self, x: Vector) -> None:
        """Blame a NaN in the data, if the rows that are NaN have one."""
        graph = self._graph
        unused = {rv.name for rv in graph.roles.uninformed}
        for term, logp in zip(graph.terms, self._logps(x), strict=True):
            for variable in ancestors([term.logp]) if not np.isfinite(logp).all() else ():
                if is_float_array(graph, variable) and variable.name not in unused:
                    values = np.asarray(data_value(graph, variable))
                    if np.isnan(values).any():
                        raise bad_predictor(graph, term, variable, values)

    def count_impossible(self, x: Vector) -> int:
        count = sum(int(np.sum(~np.isfinite(logp))) for logp in self._logps(x))
        if self._fewest is None or count < self._fewest[0]:
            self._fewest = count, x
        return count

    def describe_impossible(self, x: Vector) -> str:
        parts = []
        for term, logp in zip(self._graph.terms, self._logps(x), strict=True):
            broken = ~np.isfinite(logp)
            if broken.any() and not term.is_divisible:
                parts.append(f"{term.name} has no finite density")
            elif broken.any():
                seen = self._seen(term, broken)
                parts.append(f"{term.name} is impossible in {row_numbers(broken)}{seen}")
        return listing(parts) or "it cannot be computed"

    def explain_hopeless(self, x: Vector, *, is_restricted: bool) -> str:
        """Why no start could be found, told from the best point that was tried."""
        for term, error in self._errors.items():
            if term not in self._computed:
                return explain_failure(self._graph, term, error)
        best = x if self._fewest is None else self._fewest[1]
        check = "the values in fixed= and " if is_restricted else ""
        return (
            f"No parameter values were found at which the likelihood is finite. At best, "
            f"{self.describe_impossible(best)}. Check {check}that the data are in the support of "
            "their distribution and that its arguments are valid, or give a start with initvals=."
        )

    def _seen(self, term: Term, broken: Mask) -> str:
        if term.observed is None or term.observed_shape != broken.shape:
            return ""
        values = np.asarray(self._graph.data[term.observed])[broken]
        return f", where it is {listing(f'{value:g}' for value in np.unique(values))}"

    def _logps(self, x: Vector) -> list[Array]:
        logps = []
        for term, program in zip(self._graph.terms, self._programs, strict=True):
            try:
                with np.errstate(all="ignore"):
                    logps.append(np.asarray(program(*self._graph.space.arguments(x))[0]))
                self._computed.add(term)
            except IMPOSSIBLE as error:
                self._errors[term] = error
                logps.append(np.full(term.shape, np.nan))
        return logps

    @cached_property
    def _programs(self) -> list[Program]:
        return [self._graph.space.program([term.logp]) for term in self._graph.terms]
