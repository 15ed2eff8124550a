"""Seeded draws from a variable's marginal prior, many at a time and with nothing compiled."""

from collections.abc import Mapping

import numpy as np
import scipy
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable, ancestors, vectorize_graph
from pytensor.tensor.random.op import RandomVariable

from ppmle.arrays import Array, Mask, Matrix
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.evaluation.program import IMPOSSIBLE, Program
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.graph.rebuilding import building, new_input, rebuild, with_inputs_replaced
from ppmle.model.bambi import centring, stated_prior
from ppmle.model.families import is_random, parameters
from ppmle.model.priors.given import repeated, sources
from ppmle.model.priors.replacements import Replacement, keeps_own_prior, parents_of
from ppmle.model.reader import ModelGraph
from ppmle.model.support import charts

_MOST_VALUES = 4_000_000  # Of one variable, so that a long vector takes no more than 0.1 s.
_MOST_LOOPED = 1000  # The same where the draws have to be made one by one.
# Two elements have the same prior unless a test on their draws gives a p-value below this.
_DIFFERENT_PRIORS_P = 1e-4
_TESTED = 2000  # How many draws that test takes.
_UNDRAWABLE = (NotImplementedError, TypeError, *IMPOSSIBLE)


def marginal_draws(
    graph: ModelGraph,
    replacements: Mapping[str, list[Replacement]],
    ranges: Mapping[str, charts.Limits],
    name: str,
    count: int,
    is_centred: bool = False,
) -> Matrix | None:
    """A row for each draw that keeps to the variables' ``ranges`` and order, if there is any."""
    sampler = _Sampler(graph, replacements, ranges, count, is_centred)
    try:
        with building(), np.errstate(all="ignore"):
            return sampler.marginal(name)
    except _UNDRAWABLE:
        return None


class _Sampler:
    """Draws each variable after its parents. Row k of every variable belongs to one joint draw."""

    def __init__(
        self,
        graph: ModelGraph,
        replacements: Mapping[str, list[Replacement]],
        ranges: Mapping[str, charts.Limits],
        count: int,
        is_centred: bool,
    ) -> None:
        self._graph, self._replacements, self._ranges = graph, replacements, ranges
        self._count, self._is_centred, self._rng = count, is_centred, np.random.default_rng(0)
        self._drawn: dict[str, Array] = {}
        self._symbols: dict[str, Variable] = {}
        self._substitutes = dict(graph.substitutes)

    def marginal(self, name: str) -> Matrix | None:
        self._draw(name)
        draws = self._drawn[name][: self._count].reshape(self._count, -1)
        is_kept = [self._is_possible(each) for each in self._drawn]
        op = self._graph.model[name].owner.op
        is_alone = len(is_kept) == 1 and is_kept[0].shape == draws.shape
        if is_alone and getattr(op, "ndim_supp", 1) == 0 and self._are_elementwise(name):
            # Few rows would be left if one element out of range cost the others their draws.
            order = np.argsort(~is_kept[0], axis=0, kind="stable")[: is_kept[0].sum(axis=0).min()]
            draws = np.take_along_axis(draws, order, axis=0) if not is_kept[0].all() else draws
        else:
            draws = draws[np.all([mask.all(axis=1) for mask in is_kept], axis=0)]
        return draws if len(draws) else None

    def _are_elementwise(self, name: str) -> bool:
        priors = [each.prior for each in self._replacements.get(name, [])]
        return not any(rv.owner.op.ndim_supp for prior in priors for rv in sources(prior))

    def _chart(self, name: str) -> charts.Chart | None:
        space = self._graph.space
        return space.parameter(name).chart if name in space.slices else None

    def _is_possible(self, name: str) -> Mask:
        draws = self._drawn[name][: self._count]
        lower, upper = self._ranges.get(name, (-np.inf, np.inf))
        is_inside = (np.isfinite(draws) & (lower <= draws) & (draws <= upper)).reshape(
            len(draws), -1
        )
        if isinstance(chart := self._chart(name), charts.Ordered):
            gaps = np.diff(draws).reshape(len(draws), -1) * (1 if chart.ascending else -1)
            return np.c_[is_inside, gaps >= 0]
        return is_inside

    def _draw(self, name: str) -> None:
        graph, new = self._graph, self._replacements.get(name, [])
        for parent in parents_of(graph, self._replacements, name):
            if parent not in self._drawn:
                self._draw(parent)
        rv = graph.model[name]
        shape = self._shape(name)
        self._count = min(self._count, max(_MOST_VALUES // max(int(np.prod(shape)), 1), 1))
        draws = np.empty((self._count, int(np.prod(shape))))
        if keeps_own_prior(new):
            own = self._from(self._stated(rv, shape), shape)
            draws[: len(own)] = own.reshape(len(own), -1)
        for each in new:
            values = self._from(rebuild([each.prior], replace=self._substitutes)[0], each.shape)
            values = values.reshape(len(values), -1)
            if each.scale is not None:
                values = each.scale.inverse(values)
                values[(values == each.scale.lower) | (values == each.scale.upper)] = np.nan
            draws[: len(values), each.positions] = values
        draws = draws.reshape(-1, *shape)
        if (shift := centring(rv)) is not None and not self._is_centred:
            shifts = self._from(rebuild([shift], replace=self._substitutes)[0], shape)
            draws = draws[: self._count] - shifts.reshape(self._count, *shape)
        self._drawn[name] = _as_in_model(self._chart(name), draws[: self._count])
        self._symbols[name] = new_input(name, rv.type.dtype, shape)
        self._substitutes[rv] = typed_as(rv, self._symbols[name])

    def _shape(self, name: str) -> tuple[int, ...]:
        graph = self._graph
        if name in graph.space.slices:
            return graph.space.layout[name].shape
        [symbol] = [v for v in ancestors([graph.substitutes[graph.model[name]]]) if v in graph.data]
        return np.shape(graph.data[symbol])

    def _stated(self, rv: Variable, shape: tuple[int, ...]) -> Variable:
        if (prior := stated_prior(rv)) is rv:
            return with_inputs_replaced(rv, self._substitutes)
        return change_dist_size(prior, shape)

    def _from(self, expression: Variable, shape: tuple[int, ...]) -> Array:
        """A value for each joint draw of the parents. If it has to loop, all draws become fewer."""
        [expression] = as_tensors([expression])
        used = set(ancestors([expression]))
        given = {
            symbol: self._drawn[name][: self._count].astype(symbol.dtype)
            for name, symbol in self._symbols.items()
            if symbol in used
        }
        try:
            return self._all_at_once(expression, shape, given)
        except _UNDRAWABLE:
            self._count = min(self._count, _MOST_LOOPED)
        rngs = generators([expression])
        program = Program([*rngs, *given], [expression]).bind(self._graph.data)
        rows = [[values[k] for values in given.values()] for k in range(self._count)]
        return np.array([program(*self._rng.spawn(len(rngs)), *row)[0] for row in rows], float)

    def _all_at_once(
        self, expression: Variable, shape: tuple[int, ...], given: Mapping[Variable, Array]
    ) -> Array:
        batches = {v: new_input(v.name, v.dtype, values.shape) for v, values in given.items()}
        if given:
            batched = _given_batches(expression, (self._count, *shape), batches)
        else:
            batched = repeated(expression, (self._count,))
        rngs = generators([batched])
        program = Program([*rngs, *batches.values()], [batched]).bind(self._graph.data)
        [draws] = program(*self._rng.spawn(len(rngs)), *given.values())
        if np.shape(draws) != (self._count, *shape):
            raise NotImplementedError
        return np.array(draws, dtype=float)


def _given_batches(
    expression: Variable, shape: tuple[int, ...], batches: Mapping[Variable, Variable]
) -> Variable:
    """Draws of this shape, each with its own parents and its own random numbers."""
    random = [v for v in ancestors([expression]) if is_random(v)]
    if not random:
        return vectorize_graph(expression, batches)
    op = expression.owner.op
    if random != [expression] or not isinstance(op, RandomVariable):
        raise NotImplementedError
    # PyTensor's own rule looks for the batch in the first parameter alone.
    arguments = vectorize_graph(parameters(expression), batches)
    size = shape[: len(shape) - op.ndim_supp]
    return op.make_node(expression.owner.inputs[0], size, *arguments).default_output()


def _as_in_model(chart: charts.Chart | None, draws: Array) -> Array:
    """Random draws ignore an ordering, which for identical priors is the same as sorting."""
    if not isinstance(chart, charts.Ordered):
        return draws
    first, *others = np.moveaxis(draws[:_TESTED], -1, 0).reshape(draws.shape[-1], -1)
    tests = (
        scipy.stats.ks_2samp(first, other, method="asymp", nan_policy="omit") for other in others
    )
    sense = 1 if chart.ascending else -1
    is_iid = all(test.pvalue > _DIFFERENT_PRIORS_P for test in tests)
    return sense * np.sort(sense * draws) if is_iid else draws
