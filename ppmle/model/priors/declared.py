"""The priors of a model's parameters, with any of them replaced."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.rebuilding import building
from ppmle.model.bambi import centring, stated_prior
from ppmle.model.families import is_improper
from ppmle.model.labels import name_of, owner_of
from ppmle.model.priors.densities import replaced_term
from ppmle.model.priors.draws import marginal_draws
from ppmle.model.priors.given import sources
from ppmle.model.priors.replacements import (
    Replacement,
    ancestors_of,
    keeps_own_prior,
    read_replacements,
)
from ppmle.model.priors.sampled_model import sampled_model
from ppmle.model.priors.terms import left_out_terms, variables_in
from ppmle.model.priors.widths import separated, widened
from ppmle.model.priors.wording import Writer
from ppmle.model.reader import ModelGraph, read_model
from ppmle.model.restating.restated import RestatedModel
from ppmle.model.roles import free_variables_in
from ppmle.model.space import Parameter, Space
from ppmle.model.support import charts
from ppmle.model.terms import Term
from ppmle.text.wording import listing, suggestion

_TRIED_DRAWS = 5  # A prior that has no density at this many of its own draws is taken to have none.
_START_DRAWS = 200  # A sampler starts from the median of this many draws of a new prior.


class DeclaredPriors:
    """The priors of a space's variables. ``replaced`` gives others by name, label or Deterministic.

    Raises ``ModelError`` for a replacement that cannot serve. The user's model is never changed.
    """

    def __init__(
        self, graph: ModelGraph, space: Space, replaced: Mapping[Any, Any] | None = None
    ) -> None:
        self.graph, self.space = graph, space
        self.replaced = _by_name({} if replaced is None else replaced)
        with building():
            self._new = read_replacements(graph, space, self.replaced)
            self._new_terms = {name: replaced_term(graph, new) for name, new in self._new.items()}
        self.changed = frozenset(self._new)
        for name in self._new:
            self._require_density(name)

    @cached_property
    def terms(self) -> list[Term]:
        """The priors of the space's variables, then whatever ``likelihood=`` left out."""
        return [*map(self.term, self.space.slices), *self._left_out]

    def term(self, name: str) -> Term:
        """The log density of one variable, on its natural scale."""
        return self._new_terms.get(name) or self.graph.term(self.graph.model[name])

    @cached_property
    def box(self) -> tuple[Vector, Vector]:
        """The priors' support in the space's coordinates. A new prior may widen or narrow it."""
        lower, upper = (ends.copy() for ends in self.space.box)
        for name in self._new:
            if _is_interval(self.space.parameter(name)):
                where = self.space.slices[name]
                lower[where], upper[where] = (ends.ravel() for ends in self.limits(name))
        return lower, upper

    def limits(self, name: str) -> charts.Limits:
        """The least and greatest natural value that its prior allows each element of a variable."""
        parameter = self.graph.space.parameter(name)
        lower, upper = (np.array(ends, dtype=float) for ends in parameter.chart.limits)
        # The support of a centred intercept moves with the slopes.
        for new in self._new.get(name, []) if centring(self.graph.model[name]) is None else []:
            if not _is_interval(parameter):
                lower.flat[new.positions] = np.maximum(lower.flat[new.positions], new.lower)
                upper.flat[new.positions] = np.minimum(upper.flat[new.positions], new.upper)
            else:
                lower.flat[new.positions], upper.flat[new.positions] = new.lower, new.upper
        return lower, upper

    @cached_property
    def improper(self) -> list[str]:
        """The variables that have a Flat or HalfFlat prior, for any of their elements."""
        return [name for name in self.space.slices if self._is_improper(name)]

    @cached_property
    def restated(self) -> dict[str, list[str]]:
        """The parameters whose priors only the user's own model has, and what each is made from."""
        model = self.graph.model
        expressions = model.expressions if isinstance(model, RestatedModel) else {}
        return {
            name: [rv.name for rv in free_variables_in(self.graph.written, [expression])]
            for name, expression in expressions.items()
            if name not in self._new or keeps_own_prior(self._new[name])
        }

    @property
    def products(self) -> list[str]:
        """Those of them whose density is not even known roughly."""
        return [name for name in self.restated if is_improper(self.graph.model[name])]

    def text(self, key: str) -> str:
        """The prior of a variable or of an element, or a left-out term, as an analyst writes it."""
        model, written = self.graph.model, self.graph.written
        if key in written.named_vars and key not in model.named_vars:
            return self._writer.distribution(written[key])
        if (name := self._name_of(key)) in self.products:
            return f"a product of {listing(self.restated[name])}"
        if name is None:
            hint = suggestion(key, self.graph.space.slices)
            raise ModelError(f"The model has no variable {key!r}. {hint}")
        if model[name] not in model.basic_RVs:
            return self._writer.expression(model[name])
        if name not in self.graph.space.slices:
            return self._writer.distribution(model[name])
        parameter, positions = self._located(key)
        subjects: dict[str, list[str]] = {}
        for new, own in self._parts(parameter, positions):
            labels = [] if new and new.scale else [parameter.field.labels[k] for k in own]
            subjects.setdefault(self._text(parameter, new, own), []).extend(labels)
        return "; ".join(
            f"{text} for {listing(labels, 3)}" if labels and len(subjects) > 1 else text
            for text, labels in subjects.items()
        )

    def draws(self, name: str, count: int, *, is_centred: bool = False) -> Matrix | None:
        """Seeded draws from a variable's marginal prior: ``count`` rows or fewer.

        None if the prior is improper, is altered by a left-out term, or cannot be drawn from.
        ``is_centred`` asks for a Bambi intercept at the predictors' means.
        """
        if not self._is_proper_and_unaltered(name):
            return None
        graph, involved = self.graph, [name, *ancestors_of(self.graph, self._new, name)]
        ranges = {n: self.limits(n) for n in involved if n in graph.space.slices}
        return marginal_draws(graph, self._new, ranges, name, count, is_centred)

    def stands_alone(self, name: str) -> bool:
        """Whether the variable's term holds the marginal prior density of each of its elements."""
        parameter = self.graph.space.parameter(name)
        if not parameter.is_plain or ancestors_of(self.graph, self._new, name):
            return False
        is_elementwise = self.term(name).shape == parameter.field.shape
        return is_elementwise and self._is_proper_and_unaltered(name)

    def scaled(self, key: str, factor: float) -> tuple[dict[str, Any], float] | None:
        """``replaced`` with that prior ``factor`` times as wide, or None if it has no width.

        With it comes the new scale where the prior has one, and otherwise the factor.
        """
        if self._name_of(key) not in self.space.slices:
            return None
        parameter, positions = self._located(key)
        if isinstance(parameter.chart, charts.MovingInterval | charts.Transformed):
            return None
        replaced, scales = dict(self.replaced), set()
        try:
            with building():
                for new, own in self._parts(parameter, positions):
                    replaced.pop(new.key if new else "", None)
                    for label, prior, is_scaled in separated(self.graph, parameter, new, own):
                        if is_scaled:
                            prior, scale = widened(self.graph, prior, factor)
                            scales.add(scale)
                        replaced[label] = prior
        except (NotImplementedError, TypeError, *IMPOSSIBLE):
            return None
        return replaced, (scales.pop() if len(scales) == 1 else None) or float(factor)

    def model(self, box: tuple[Vector, Vector] | None = None) -> pm.Model:
        """A copy of the model for ``pm.sample``, with the new priors cut to the box."""
        ranges = {name: self.limits(name) for name in self._new}
        for name, (lower, upper) in ranges.items():
            if box is not None and _is_interval(self.space.parameter(name)):
                least, most = (ends[self.space.slices[name]].reshape(lower.shape) for ends in box)
                ranges[name] = np.maximum(lower, least), np.minimum(upper, most)
        starts = {name: self.start(name, ends) for name, ends in ranges.items()}
        priors = self
        if self.restated:
            graph = _whole_graph(self.graph.written)
            priors = DeclaredPriors(graph, graph.space, self.replaced)
        with building():
            return sampled_model(priors.graph, priors._new, ranges, starts)

    def start(self, name: str, limits: charts.Limits | None = None) -> Array:
        """A value inside the limits: the model's initial one, or else the middle of the prior."""
        space, (lower, upper) = self.graph.space, limits or self.limits(name)
        parameter = space.parameter(name)
        start = space.layout.split(self.graph.initial)[name]
        is_ordered = isinstance(parameter.chart, charts.Ordered)
        is_usable = ((lower < start) & (start < upper)).all()
        if is_usable or not (_is_interval(parameter) or is_ordered):
            return start
        candidates = [start]
        if (draws := self.draws(name, _START_DRAWS)) is not None:
            candidates.append(np.quantile(draws, 0.5, axis=0, method="lower").reshape(start.shape))
        steps = np.arange(1, start.shape[-1] + 1) if is_ordered else np.ones(start.shape)
        steps = steps if getattr(parameter.chart, "ascending", True) else steps[::-1]
        with np.errstate(invalid="ignore"):
            reach = steps.max() + 1
            low = np.where(np.isfinite(lower), lower, np.minimum(upper, reach / 2) - reach)
            found = low + steps * np.minimum((upper - low) / reach, 1)
        for values in candidates[::-1]:
            is_inside = (lower < values) & (values < upper)
            found = np.where(is_inside.all() if is_ordered else is_inside, values, found)
        return found.astype(self.graph.model[name].type.dtype)

    @cached_property
    def _left_out(self) -> list[Term]:
        return left_out_terms(self.graph)

    @cached_property
    def _writer(self) -> Writer:
        return Writer(self.graph)

    def _require_density(self, name: str) -> None:
        """PyMC gives a distribution with invalid arguments a density of zero everywhere."""
        graph, term = self.graph, self._new_terms[name]
        if ancestors_of(graph, self._new, name):
            return

        def is_possible(value: Array) -> bool:
            natural = graph.space.layout.split(graph.initial) | {name: value}
            point = graph.space.coordinates(graph.space.layout.join(natural))
            return bool((evaluate([term.logp], graph.space.values(point))[0] > -np.inf).all())

        if is_possible(self.start(name)):
            return
        draws = marginal_draws(graph, self._new, {name: self.limits(name)}, name, _START_DRAWS)
        if draws is None or not any(map(is_possible, draws[:_TRIED_DRAWS])):
            raise ModelError(
                f"priors: every value of {name} is impossible under {self.text(name)}. Check that "
                "its arguments are valid, such as a scale above zero."
            )

    def _is_proper_and_unaltered(self, name: str) -> bool:
        graph = self.graph
        involved = {name, *ancestors_of(graph, self._new, name)}
        altered = {n for term in self._left_out for n in variables_in(term, graph.space)}
        altered |= {n for child in altered for n in ancestors_of(graph, self._new, child)}
        return involved.isdisjoint(altered) and not any(map(self._is_improper, involved))

    def _is_improper(self, name: str) -> bool:
        new = self._new.get(name, [])
        own = [stated_prior(self.graph.model[name])] if keeps_own_prior(new) else []
        given = [rv for each in new for rv in sources(each.prior, self.graph.substitutes)]
        return any(map(is_improper, [*own, *given]))

    def _name_of(self, key: str) -> str | None:
        """The variable that a name, a label or a key of ``replaced`` belongs to."""
        owners = (name for name, new in self._new.items() if any(each.key == key for each in new))
        return next(owners, owner_of(key, self.graph.model.named_vars))

    def _located(self, key: str) -> tuple[Parameter, Indices]:
        """A label may also name a row of a matrix, or be one that the model spells otherwise."""
        name, layout = str(self._name_of(key)), self.graph.space.layout
        parameter = self.graph.space.parameter(name)
        for new in self._new.get(name, []):
            if new.key == key:
                return parameter, np.sort(new.positions)
        try:
            return parameter, layout.locate(key) - layout.slices[name].start
        except ModelError:
            return parameter, np.arange(parameter.field.size)

    def _parts(
        self, parameter: Parameter, positions: Indices
    ) -> list[tuple[Replacement | None, Indices]]:
        """These elements by the replacement that each has, and then those that have none."""
        new = self._new.get(parameter.name, [])
        parts: list[tuple[Replacement | None, Indices]] = []
        for each in new:
            parts.append((each, np.intersect1d(positions, each.positions)))
            positions = np.setdiff1d(positions, each.positions)
        return [part for part in [*parts, (None, positions)] if part[1].size]

    def _text(self, parameter: Parameter, new: Replacement | None, positions: Indices) -> str:
        rv = self.graph.model[parameter.name]
        prior, shape = (new.prior, new.shape) if new else (stated_prior(rv), parameter.field.shape)
        element = None
        if positions.size == 1 and shape:
            place = np.flatnonzero(new.positions == positions[0]) if new else positions
            element = shape, int(place[0])
        text = self._writer.distribution(prior, element)
        if new and new.scale:
            return f"{text} on {new.key}"
        if centring(rv) is not None:
            return f"{text} at the predictors' means"
        return f"ordered {text}" if isinstance(parameter.chart, charts.Ordered) else text


def _whole_graph(model: pm.Model) -> ModelGraph:
    """With every free variable as a parameter."""
    terms = [*model.observed_RVs, *model.potentials]
    return read_model(model, likelihood=terms, priors=[rv.name for rv in model.free_RVs])


def _is_interval(parameter: Parameter) -> bool:
    """Whether its coordinates are its elements, each of which may have any range."""
    return type(parameter.chart) in (charts.Interval, charts.Integers)


def _by_name(replaced: Mapping[Any, Any]) -> dict[str, Any]:
    if not isinstance(replaced, Mapping):
        raise ModelError(f"priors takes a dict from names to distributions, not {replaced!r}.")
    names = list(map(name_of, replaced))
    if twice := [name for name in names if names.count(name) > 1]:
        raise ModelError(f"priors: {twice[0]} is given twice.")
    return dict(zip(names, replaced.values(), strict=True))
