"""Finds what is wrong with a model's data, and says it in the user's names and row numbers."""

from collections.abc import Iterable

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable, ancestors, graph_inputs
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from ppmle.arrays import Array, Mask, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import operands, stripped
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.rebuilding import rebuild
from ppmle.model.families import censoring_limits, is_discrete
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Space
from ppmle.model.support.probing import is_ruled_out
from ppmle.model.terms import Term
from ppmle.text.wording import listing, row_numbers
from ppmle.threads import of_pieces

# Counts that were computed, as a rate times an exposure, miss a whole number by less than this.
_WHOLE_TO = 1e-9
# Integer arithmetic that can overflow.
_GROWING = (ps.Add, ps.Sub, ps.Mul, ps.Pow, ps.Sqr, ps.Neg, Dot)


def check_data(graph: ModelGraph) -> None:
    """Refuse data that would otherwise be misread without any sign."""
    for term in graph.terms:
        if term.observed is not None:
            _check_response(graph, term, np.asarray(graph.data[term.observed]))
        varying = dependents([term.logp], graph.space.inputs)
        factors = {_bare(x) for variable in varying for x in operands(variable, (ps.Mul, Dot))}
        for variable, values in float_arrays(graph, factors).items():
            # An infinite predictor can saturate a link and so pass for a perfect observation.
            is_infinite = not _has_finite_sum(values) and np.isinf(values).any()
            if is_infinite and not _is_guarded(graph, term, variable, values):
                raise bad_predictor(graph, term, variable, values)
        _check_integer_arithmetic(graph, term, varying)
        if any(getattr(v.type, "dtype", "").startswith("complex") for v in varying):
            raise ModelError(
                f"The likelihood of {term.name} passes its parameters through complex numbers, "
                "which PyTensor cannot differentiate. Write out the real and the imaginary parts."
            )


def _is_guarded(graph: ModelGraph, term: Term, factor: Variable, values: Array) -> bool:
    """Whether the density discards the products of its infinite values, as a ``switch`` can."""

    def rows(stand_in: float) -> Array:
        changed = {factor: pt.constant(np.where(np.isinf(values), stand_in, values))}

        def in_products(node: Apply) -> Variable | None:
            if factor not in map(_bare, operands(node.outputs[0], (ps.Mul, Dot))):
                return None
            given = [
                rebuild([x], replace=changed)[0] if _bare(x) is factor else x for x in node.inputs
            ]
            return node.op(*given)

        return evaluate(rebuild([term.logp], in_products), graph.space.values(graph.some_point))[0]

    harmless = rows(0.0)
    is_same = np.array_equal(harmless, rows(np.nan), equal_nan=True)
    return is_same and bool(np.isfinite(harmless).any())


def _check_integer_arithmetic(graph: ModelGraph, term: Term, varying: set[Variable]) -> None:
    """PyMC keeps integer data in 32 bits, where the square of an income wraps around."""
    results = [
        v
        for v in ancestors([term.logp])
        if operands(v, _GROWING) and v.dtype.startswith(("int", "uint")) and v not in varying
    ]
    exact = [v.owner.op(*(x.astype("float64") for x in v.owner.inputs)) for v in results]
    try:
        values = evaluate(exact, graph.at_anchor)
    except IMPOSSIBLE:  # The likelihood fails in the same way, and then says why.
        return
    for result, value in zip(results, values, strict=True):
        limits = np.iinfo(result.dtype)
        if np.size(value) and not limits.min <= np.min(value) <= np.max(value) <= limits.max:
            reached = np.min(value) if np.min(value) < limits.min else np.max(value)
            names = listing(v.name for v in ancestors([result]) if v.name and not v.owner)
            raise ModelError(
                f"The likelihood of {term.name} does arithmetic on whole numbers"
                f"{f' ({names})' * bool(names)} whose result reaches {reached:.4g}, which wraps "
                f"around in the {result.dtype} that PyMC computes it in. Give those data as "
                "floats, with .astype(float)."
            )


def check_estimate(space: Space, x: Vector, is_given: Mask) -> None:
    """Refuse an estimate in a gap of its prior's support, which the search's box cannot show.

    ``is_given`` marks the natural elements that are fixed, or have no finite estimate.
    """
    values, natural = space.values(x), space.natural(x)
    # A density may be zero at the very end of its support.
    is_exempt = space.layout.split(is_given | np.equal(natural, space.limits).any(axis=0))
    for p in space.parameters:
        roots = [] if p.prior is None else graph_inputs([p.prior])
        if p.prior is None or not all(isinstance(v, Constant) or v in values for v in roots):
            continue
        name, exempt = p.name, is_exempt[p.name].astype(bool)
        is_outside = is_ruled_out(p.prior, values)
        if (is_outside & ~(exempt if exempt.shape == is_outside.shape else exempt.any())).any():
            found = listing(f"{value:.4g}" for value in np.ravel(space.named(x)[name]))
            raise ModelError(
                f"The likelihood is highest at {name} = {found}, which the prior of {name} rules "
                "out, and that prior's support is no simple interval. Widen the prior, or say "
                f"where to search with bounds={{{name!r}: (lower, upper)}} or constraints=."
            )


def _has_finite_sum(values: Array) -> bool:
    """The quickest way to show that a large array holds no infinity."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(sum(of_pieces(np.sum, values))))


def _check_response(graph: ModelGraph, term: Term, values: Array) -> None:
    if not values.size:
        raise ModelError(f"{term.name} has no observations.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ModelError(
            f"The data of {term.name} are NaN or infinite in {row_numbers(~np.isfinite(values))}. "
            "Drop those rows, or pass missing values as NaN in a NumPy array or pandas column."
        )
    rv, given = term.distribution, graph.model.rvs_to_values[graph.model[term.name]]
    # PyMC keeps some counts as floats. A censored one may also equal its limit, whole or not.
    if values.dtype.kind == "f" and is_discrete(rv) and not censoring_limits(rv):
        _check_whole(term, values, np.round(values))
    while values.dtype.kind != "f" and (inner := operands(given, ps.Cast)):
        given = inner[0]
        _check_whole(term, evaluate(graph.express([given]), graph.data)[0], values)


def _check_whole(term: Term, given: Array, used: Array) -> None:
    if (broken := ~(np.abs(given - used) < _WHOLE_TO)).any():
        raise ModelError(
            f"{term.name} takes whole numbers, but its data are {listing(given[broken][:3])} in "
            f"{row_numbers(broken)}. PyMC would misread the fractions; round first if that is "
            "meant."
        )


def _bare(factor: Variable) -> Variable:
    return stripped(factor, (DimShuffle, ps.Cast))


def float_arrays(graph: ModelGraph, variables: Iterable[Variable]) -> dict[Variable, Array]:
    """The values of those that are data, and hold several floats."""
    arrays = {v: x for v in variables if isinstance(x := data_value(graph, v), np.ndarray)}
    return {v: x for v, x in arrays.items() if x.dtype.kind == "f" and x.size > 1}


def data_value(graph: ModelGraph, variable: Variable) -> object:
    return variable.data if isinstance(variable, Constant) else graph.data.get(variable)


def bad_predictor(graph: ModelGraph, term: Term, variable: Variable, values: Array) -> ModelError:
    broken = ~np.isfinite(values)
    name = variable.name or f"An unnamed array of shape {values.shape}"
    kind = "NaN" if np.isnan(values).any() else "infinite"
    columns = ""
    if values.ndim == 2 and values.shape[1] > 1:
        field = graph.field(variable.name or "", values.shape)
        columns = f", column {listing(field.coords[1][broken.any(axis=0)], 4)}"
    return ModelError(
        f"{name}, which the likelihood of {term.name} uses, is {kind} in "
        f"{row_numbers(broken)}{columns}. Drop those rows or fill them in."
    )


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
