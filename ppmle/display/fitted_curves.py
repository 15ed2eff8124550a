"""The fitted mean of a response along a predictor, by the likelihood and by each posterior."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.random.basic import BernoulliRV, BetaBinomialRV, BinomialRV

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.deadline import check_deadline
from ppmle.display.plots.observations import ObservedVariable
from ppmle.display.predictors import Design, FormulaDesign, RowFunction
from ppmle.display.sources import Results, median_and_interval, sampled_points
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.inference.means.predictors import predictors_of
from ppmle.inference.prediction.predictive_state import PredictiveState, group_effects
from ppmle.inference.prediction.scenario import Predictand, Scenario
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model import families
from ppmle.model.formula.rows import formula_of
from ppmle.model.layout import Field
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.latent.interface import LatentFunction
from ppmle.text.wording import suggestion

MOST_PANELS = 4
_GRID_POINTS = 60
_MOST_LEVELS = 12  # A factor with up to this many levels can take the place of a predictor.
_LOG_RANGE = 100  # A positive predictor that spans this factor may get a logarithmic axis.
# A band is made of as many draws as keep the work within so many cells, but within these limits.
_DRAWN_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 10**8, 200, 1000
_MOST_WORK = 2 * 10**9  # Ranking the predictors takes the rows times the square of their number.
_SAME = 1e-8  # Two means that differ by less than this share of their range are the same.


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """Each band has a row of estimate, lower and upper limit for each value of the grid.

    Attributes:
        response: The name of the vertical axis.
        predictor: The name of the horizontal axis.
        title: Which rows or category the curve is for, if there are curves for others too.
        grid: The values of the predictor.
        scale: ``"linear"``, ``"log"``, or ``"levels"`` if nothing lies between those values.
        likelihood: The band from the fit.
        posteriors: The band from each posterior, by its name in ``Results.comparisons``.
        observations: A row of predictor, response and ``censoring`` for each.
        holds_others: Whether other predictors are held at typical values.
        is_typical_group: Whether the effects of groups are held at their centre.
        levels: What to call each value of the grid, if they are levels.
    """

    response: str
    predictor: str
    title: str
    grid: Vector
    scale: str
    likelihood: Matrix
    posteriors: Mapping[str, Matrix]
    observations: Matrix
    holds_others: bool
    is_typical_group: bool
    levels: Sequence[str] = ()


def fitted_curves(
    results: Results, response: ObservedVariable, along: Sequence[str] = (), by: str | None = None
) -> list[FittedCurve]:
    """Those along these predictors, or the ones that move the mean most, at each level of ``by``.

    There are none if the mean has no predictor.
    """
    if response.cells.ndim != 1:
        return []
    regression = _Regression(results, response)
    return list(regression.curves(along, by)) if regression.has_predictors else []


@dataclass(frozen=True, eq=False)
class _AtRows(VectorFunction):
    """The mean at some rows as a function of the state's point, for a typical group."""

    blocks: Sequence[VectorFunction]
    state: PredictiveState
    size: int

    def value(self, x: Vector) -> Vector:
        point = self.state.embedded(x)
        return np.concatenate([block.value(point) for block in self.blocks])[: self.size]

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        moves = self.state.embedded(np.eye(x.size) if directions is None else directions)
        point = self.state.embedded(x)
        return np.vstack([block.jacobian(point, moves) for block in self.blocks])[: self.size]


class _Regression:
    def __init__(self, results: Results, response: ObservedVariable) -> None:
        self._results, self._response = results, response
        problem, _ = results.fit.require_model("A fitted curve")
        formula = formula_of(problem.declared)
        self._scenario_of = partial(Scenario, results.fit, "A curve", formula and formula.rows)
        self._scenario = self._scenario_of(
            censored=False, new_groups=group_effects(problem) or None
        )
        self._state, self._target = self._scenario.state, self._scenario.target(response.name)
        self._formula = _mean_per_trial(self._target)
        self._width = self._target.field.size // response.cells.size  # The number of categories.

    @cached_property
    def has_predictors(self) -> bool:
        if self._formula is None or not self._design.values.size:
            return False
        if self._design.values.size * len(self._design.names) > _MOST_WORK:
            raise ModelError("There are too many rows and predictors to find the strongest.")
        return bool(self._strengths.any())

    def curves(self, along: Sequence[str], by: str | None) -> Iterator[FittedCurve]:
        design, strengths = self._design, self._strengths
        self._require_separate_rows()
        is_active = (strengths > 0) & ~design.is_basis
        is_active[list(design.relations.products)] = False
        factors = np.flatnonzero(is_active & design.is_categorical)
        numbers = self._strongest(is_active & ~design.is_categorical)
        cells, cell_of, sizes = np.unique(
            design.seen[:, factors], axis=0, return_inverse=True, return_counts=True
        )
        held = np.where(design.is_categorical, design.seen[0], design.seen.mean(axis=0))
        held[factors] = cells[sizes.argmax()]
        everywhere, has_basis = np.full(len(design.seen), True), bool(design.is_basis.any())
        if along or by:
            level = None if by is None else self._column(by, "by")
            chosen = [self._column(name, "predictors") for name in along]
            chosen = chosen or numbers[:1] or [k for k in factors.tolist() if k != level][:1]
            for k in chosen or [self._column(str(by), "by")]:
                yield from self._chosen(k, None if k == level else level, held)
        elif not numbers:
            if factors.size == 1 and len(cells) <= _MOST_LEVELS:
                yield from self._along(factors[0], held, everywhere, "", has_basis)
        elif len(numbers) == factors.size == self._width == 1 and len(cells) <= MOST_PANELS:
            for level, cell in enumerate(cells):
                held[factors], title = cell, self._title(factors[0], cell[0])
                yield from self._along(numbers[0], held, cell_of.ravel() == level, title, has_basis)
        else:
            holds_others = bool(len(numbers) + factors.size > 1 or has_basis)
            for k in numbers[: MOST_PANELS if self._width == 1 else 1]:
                yield from self._along(k, held, everywhere, "", holds_others)

    def _chosen(self, k: int, by: int | None, held: Vector) -> Iterator[FittedCurve]:
        design = self._design
        holds_others = len(design.names) > 1 + (by is not None)
        if by is None:
            yield from self._along(k, held, np.full(len(design.seen), True), "", holds_others)
            return
        if not design.is_categorical[by] or design.counts[by] > _MOST_LEVELS:
            raise ModelError(f"by: {self._name(by)} is no factor of up to {_MOST_LEVELS} levels.")
        for level in np.unique(design.seen[:, by]):
            row, shown = design.with_level(held, by, level), design.seen[:, by] == level
            yield from self._along(k, row, shown, self._title(by, level), holds_others)

    def _column(self, name: str, argument: str) -> int:
        """A column of a ``pm.Data`` goes by its own label, or by one such as ``X[age]``."""
        design = self._design
        free = sorted({*np.flatnonzero(~design.is_basis).tolist()} - {*design.relations.products})
        known = {self._name(k): k for k in free[::-1]}
        for key in (name, str(name).partition("[")[2].removesuffix("]")):
            if key in known:
                return known[key]
        hint = suggestion(name, reversed(known))
        raise ModelError(f"{argument}: {self._response.label} has no predictor {name!r}. {hint}")

    def _title(self, k: int, level: float) -> str:
        return f"{self._name(k)} = {self._design.label(k, level)}"

    @cached_property
    def _design(self) -> Design:
        assert self._formula is not None
        if self._scenario.rows:
            predictors = predictors_of(self._scenario, self._response.name)
            return FormulaDesign.of_formula(predictors, self._response.cells)
        return Design.of(self._formula, self._target.graph, self._response.cells)

    @cached_property
    def _mean(self) -> RowFunction:
        return self._row_function(self._scenario)

    def _row_function(self, scenario: Scenario) -> RowFunction:
        target = (
            self._target if scenario is self._scenario else scenario.target(self._response.name)
        )
        output, design = _mean_per_trial(target), self._design
        assert output is not None
        if scenario.rows and isinstance(design, FormulaDesign):
            return RowFunction.of_formula(output, scenario.rows, design)
        return RowFunction.of(output, target.graph, design)

    def _at(self, rows: Matrix) -> _AtRows:
        check_deadline()
        return _AtRows(self._mean.at(rows), self._state, len(rows) * self._width)

    def _means(self, rows: Matrix) -> Matrix:
        return self._at(rows).value(self._state.point).reshape(len(rows), -1)

    @cached_property
    def _fitted(self) -> Matrix:
        return self._means(self._design.seen)

    @cached_property
    def _strengths(self) -> Vector:
        """How far the mean moves when each column, with its products, is shuffled."""
        design, found = self._design, []
        order = np.random.default_rng(0).permutation(len(design.seen))
        for k in range(len(design.names)):
            rows = design.seen.copy()
            for j, column in design.relations.completed({k: rows[order, k]}, design.seen).items():
                rows[:, j] = column
            found.append(np.nan_to_num(np.abs(self._means(rows) - self._fitted)).mean())
        return np.where(np.array(found) > _SAME * np.ptp(self._fitted), found, 0.0)

    def _strongest(self, eligible: Mask) -> list[int]:
        """Of a predictor and its transforms, the first stands for all."""
        kept, covered = [], set[int]()
        for k in np.flatnonzero(eligible).tolist():
            if k not in covered:
                kept.append(k)
                covered.update(self._design.transforms_of(k))
        return sorted(kept, key=lambda k: -self._strengths[k])

    def _require_separate_rows(self) -> None:
        """Where rows can be swapped and repeated at will, they can also be made up."""
        count = len(self._fitted)
        picks = np.random.default_rng(0).integers(count // 3, count, count)
        gaps = np.abs(self._means(self._design.seen[picks]) - self._fitted[picks])
        if not (gaps <= _SAME * np.abs(self._fitted).max()).all():
            raise ModelError(
                f"The mean of {self._response.label} in a row depends on more than that row's "
                "predictors, so it is no single curve."
            )

    def _along(
        self, k: int, held: Vector, shown: Mask, title: str, holds_others: bool
    ) -> Iterator[FittedCurve]:
        x = self._design.seen[shown, k]
        grid, scale = _grid(self._design.seen[:, k], self._design.is_categorical[k])
        rows = self._design.along(k, grid, held)
        likelihood, posteriors = self._likelihood_band(rows), self._posterior_bands(rows)
        levels = [self._design.label(k, level) for level in grid] if scale == "levels" else []
        for category, (name, y) in enumerate(self._responses()):
            own = slice(category, None, self._width)
            bands = {key: band[own] for key, band in posteriors.items()}
            seen = np.column_stack([x, y[shown], self._response.censoring[shown]])
            axes = name, self._name(k), title, grid, scale
            is_typical = bool(self._state.new_effects)
            yield FittedCurve(*axes, likelihood[own], bands, seen, holds_others, is_typical, levels)

    def _responses(self) -> list[tuple[str, Vector]]:
        """The name of the axis and the observations, for the response or for each category."""
        label, observed, target = self._response.label, self._response.observed, self._target
        if self._width > 1:
            categories = enumerate(target.field.coords[-1][:_MOST_LEVELS])
            return [(f"probability of {label} = {c}", 1.0 * (observed == k)) for k, c in categories]
        if (trials := _trials(target)) is None:
            is_binary = _family(target) is BernoulliRV
            return [(f"probability of {label}" if is_binary else label, observed)]
        [counts] = evaluate([trials], target.graph.at_anchor)
        counts = np.broadcast_to(counts, self._response.cells.shape)[self._response.cells]
        return [(f"{label} / trials", observed / np.where(counts, counts, np.nan))]

    def _likelihood_band(self, rows: Matrix) -> Matrix:
        mean, function = self._mean, self._at(rows)
        # The latents' variance is found from the graph's own rows, so each block goes whole.
        blocks = (
            _AtRows([block], self._state, self._target.field.size) for block in function.blocks
        )
        lower, upper = self._scenario.limits(self._target)
        ends = (np.min(lower), np.max(upper)) if _trials(self._target) is None else (0.0, 1.0)
        field, parts = Field.of("mean", [self._target.field.size]), []
        for block in blocks:
            part = LatentFunction(block, mean.output, mean.space, self._state.new_effects)
            found = Quantity.of(field, ends, None, self._state.estimates(part))
            limits = replace(self._target, averaged=part).limits(found, self._results.ci_prob)
            parts.append(np.column_stack([found.estimates.value, limits]))
        return np.vstack(parts)[: function.size]

    def _posterior_bands(self, rows: Matrix) -> dict[str, Matrix]:
        if not self._draws:
            return {}
        function = self._at(rows)
        if self._state.is_conditional:
            blocks, size = self._as_sampled.at(rows), function.size

            def value(x: Vector) -> Vector:
                return np.concatenate([block.value(x) for block in blocks])[:size]
        else:
            value = function.value
        bands = {}
        for name, points in self._draws.items():
            check_deadline()
            bands[name] = median_and_interval(
                np.array(list(map(value, points))), self._results.ci_prob
            )
        return bands

    @cached_property
    def _as_sampled(self) -> RowFunction:
        """The mean as a function of the latents as declared, which is how draws hold them."""
        return self._row_function(self._scenario_of(censored=False, conditional=False))

    @cached_property
    def _draws(self) -> dict[str, Matrix]:
        """None can be placed in a typical group if there are other latents too, as of a smooth."""
        state, problem = self._state, self._state.problem
        if state.is_conditional and state.new_effects:
            return {}
        space = problem.graph.space if state.is_conditional else problem.space
        count = np.clip(_DRAWN_CELLS // self._design.values.size, _FEWEST_DRAWS, _MOST_DRAWS)
        return {k: sampled_points(c, space, count) for k, c in self._results.comparisons.items()}

    def _name(self, k: int) -> str:
        """A plain array has no name, so it goes by the coefficient that is idle where it is 0."""
        if name := self._design.names[k]:
            return name
        design, graph = self._design, self._target.graph
        rows = design.seen[np.linspace(0, len(design.seen) - 1, _GRID_POINTS).astype(int)]
        without = rows.copy()
        for j, column in design.relations.completed({k: np.zeros(len(rows))}, rows).items():
            without[:, j] = column
        before, after = (self._slopes(each) for each in (rows, without))
        idle: Indices = np.flatnonzero(before & ~after)
        places = np.flatnonzero(np.isin(graph.space.coordinate_of, idle))
        if design.is_code[k] or not places.size:
            return "group" if design.is_code[k] else "predictor"
        return f"predictor of {graph.space.layout.labels[places[0]]}"

    def _slopes(self, rows: Matrix) -> Mask:
        """Whether the mean in these rows moves with each coordinate."""
        # Where an estimate has run off to infinity, no slope is left to tell by.
        state = self._state
        point = (
            state.graph.generic_point if state.solution.runs_away else state.embedded(state.point)
        )
        return np.any(
            [(block.jacobian(point) != 0).any(axis=0) for block in self._mean.at(rows)], 0
        )


def _family(target: Predictand) -> type:
    assert target.term is not None and target.term.distribution is not None
    return families.family(target.term.distribution)


def _trials(target: Predictand) -> Variable | None:
    assert target.term is not None and target.term.distribution is not None
    is_count = _family(target) in (BinomialRV, BetaBinomialRV)
    return families.arguments(target.term.distribution)[0] if is_count else None


def _mean_per_trial(target: Predictand) -> Variable | None:
    """The formula of the mean, which for a count of successes is that of their share."""
    if target.formula is None or _trials(target) is None:
        return target.formula
    assert target.term is not None and target.term.distribution is not None
    _, first, *rest = families.arguments(target.term.distribution)
    return stabilise([first / (first + rest[0]) if rest else first])[0] + pt.zeros(
        target.field.shape
    )


def _grid(x: Vector, is_categorical: bool) -> tuple[Vector, str]:
    if is_categorical:
        return np.unique(x), "levels"
    low, high = x.min(), x.max()
    is_crowded_at_zero = np.median(np.unique(x)) < high / 5
    if 0 < low <= high / _LOG_RANGE and is_crowded_at_zero:
        return np.geomspace(low, high, _GRID_POINTS), "log"
    # The values themselves are added where they are few, as doses are, and may crowd at one end.
    grid = np.linspace(low, high, _GRID_POINTS // 2 if is_crowded_at_zero else _GRID_POINTS)
    extra = np.quantile(np.unique(x), np.linspace(0, 1, _GRID_POINTS // 2))
    return np.union1d(grid, extra) if is_crowded_at_zero else grid, "linear"
