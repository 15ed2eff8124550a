"""Says which rows make a likelihood zero or NaN, and why."""

import numpy as np
from pytensor.graph import ancestors

from ppmle.arrays import Mask, Vector
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.model.data.validation import bad_predictor, data_value, float_arrays
from ppmle.model.reader import ModelGraph
from ppmle.model.terms import Term
from ppmle.text.wording import listing, row_numbers


def explain_failure(graph: ModelGraph, term: Term, error: Exception) -> str:
    """Why a term cannot be computed at all: most often, lengths or indices that disagree."""
    named = {v.name: data_value(graph, v) for v in ancestors([term.logp]) if v.name and not v.owner}
    arrays = {name: x for name, x in named.items() if isinstance(x, np.ndarray) and x.ndim}
    shapes = [f"{name} {x.shape}" for name, x in arrays.items()]
    return (
        f"The likelihood of {term.name} cannot be computed: {str(error).splitlines()[0]}. Check "
        f"the shapes and indices of its data{': ' * bool(shapes)}{listing(shapes, 10)}."
    )


class RowChecker:
    """The log density of each row, for when the total is not finite."""

    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        self._programs = {term: graph.space.program([term.logp]) for term in graph.terms}
        self._fewest: tuple[float, Vector] | None = None
        self._computed: set[Term] = set()
        self._errors: dict[Term, Exception] = {}

    def check_predictors(self, x: Vector) -> None:
        """Blame a NaN in the data, if the rows that are NaN have one."""
        unused = {rv.name for rv in self._graph.roles.uninformed}
        for term in self._impossible(x):
            for variable, values in float_arrays(self._graph, ancestors([term.logp])).items():
                if variable.name not in unused and np.isnan(values).any():
                    raise bad_predictor(self._graph, term, variable, values)

    def count_impossible(self, x: Vector) -> int:
        count = sum(int(rows.sum()) for rows in self._impossible(x).values())
        if self._fewest is None or count < self._fewest[0]:
            self._fewest = count, x
        return count

    def describe_impossible(self, x: Vector) -> str:
        parts = [self._described(term, rows) for term, rows in self._impossible(x).items()]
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

    def _described(self, term: Term, rows: Mask) -> str:
        if not term.is_divisible:
            return f"{term.name} has no finite density"
        where = f"{term.name} is impossible in {row_numbers(rows)}"
        if term.observed is None or term.observed_shape != rows.shape:
            return where
        values = np.unique(np.asarray(self._graph.data[term.observed])[rows])
        return f"{where}, where it is {listing(f'{value:g}' for value in values)}"

    def _impossible(self, x: Vector) -> dict[Term, Mask]:
        """The rows of no finite density, for each term that has some."""
        found = {}
        for term, program in self._programs.items():
            try:
                with np.errstate(all="ignore"):
                    found[term] = ~np.isfinite(program(*self._graph.space.arguments(x))[0])
                self._computed.add(term)
            except IMPOSSIBLE as error:
                self._errors[term] = error
                found[term] = np.ones(term.shape, dtype=bool)
        return {term: rows for term, rows in found.items() if rows.any()}
