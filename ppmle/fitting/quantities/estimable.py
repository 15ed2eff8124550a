"""The sums and products of unidentified parameters that the data do determine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from ppmle.arrays import Mask, Matrix, Vector, irregular
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.layout import Field
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.problem import Problem

# The variable that holds the sums, and its dim, whose coordinates are their formulas.
ESTIMABLE, COMBINATION = "estimable", "combination"
_MOST_ELEMENTS = 300  # With more elements than this, the formulas would be too long to read.
_WEIGHT_ERROR = 1e-4  # The error of a weight or a power, as a share: a ridge comes from searches.
_NULL = 1e-7  # With directions scaled to 1, a singular value below this is the rounding of zero.
_NO_WEIGHT = 1e-6  # The same for a weight.


@dataclass(frozen=True, eq=False)
class Ridge:
    """Some elements of the parameters, which the data determine only in combination."""

    problem: Problem
    solution: Solution
    elements: Mask

    @cached_property
    def sums(self) -> Quantity | None:
        """All that is determined, if the ridge is a line or a plane. It has no estimates yet."""
        if not self._is_readable or not self._is_level_beside(is_relative=False):
            return None
        weights = _complement(self._slopes(self.solution.flat))
        weights = weights[(weights @ self._slopes(self.solution.cov_factor)).any(axis=1)]
        if not weights.size:
            return None
        formulas = {COMBINATION: [_sum(own, self._labels) for own in weights]}
        field = Field.of(ESTIMABLE, weights.shape[:1], [COMBINATION], formulas)
        return Quantity.of(field, (-np.inf, np.inf), _Sums(self._natural, weights))

    @property
    def formulas(self) -> list[str]:
        """The sums, or else the products of powers, each with its estimate."""
        if self.sums is None:
            return self._products if self._is_readable else []
        x, function = self.solution.point, self.sums.function
        se = np.linalg.norm(function.jacobian(x, self.solution.cov_factor), axis=1)
        return list(map(_with_estimate, self.sums.variable.coords[0], function.value(x), se))

    @property
    def _products(self) -> list[str]:
        here, found = self._natural.value(self.solution.point), []
        if not here.all() or not self._is_level_beside(is_relative=True):
            return []
        for powers in _complement(self._slopes(self.solution.flat) / here[:, None]):
            whole = np.allclose(powers, np.round(powers), atol=_WEIGHT_ERROR)
            if whole or (here > 0).all():
                value = np.prod(here ** (np.round(powers) if whole else powers))
                slopes = (value * powers / here) @ self._slopes(self.solution.cov_factor)
                formula = _product(powers, self._labels)
                found.append(_with_estimate(formula, value, np.linalg.norm(slopes)))
        return found

    @np.errstate(all="ignore")
    def _is_level_beside(self, *, is_relative: bool) -> bool:
        """Whether the same changes, or the same relative ones, are level off the ridge too.

        If not, the ridge is curved, and what is level at the estimate says nothing of other points.
        """
        problem, x, flat = self.problem, self.solution.point, self.solution.flat
        factor, natural = self.solution.cov_factor, NaturalValues(problem.space)
        flat = flat[:, self._slopes(flat).any(axis=0)]
        # Both across the ridge and along it, by a part of each coordinate's own size.
        sizes = np.maximum(np.abs(x), self.solution.units)[:, None]
        along = flat / np.abs(flat / sizes).max(axis=0) / np.sqrt(flat.shape[1])
        moves = np.column_stack([factor, along])
        aside = moves @ irregular(moves.shape[1])
        y = problem.box.clip(x + aside / 3)
        y = y if np.isfinite(problem.likelihood.value(y)) else problem.box.clip(x + aside / 50)
        changes = natural.jacobian(x, flat) * self.elements[:, None]
        if is_relative:
            changes[self.elements] *= (self._natural.value(y) / self._natural.value(x))[:, None]
        if not np.isfinite(changes).all():
            return False
        moves = np.linalg.lstsq(natural.jacobian(y), changes)[0]
        score = np.where(problem.box.free, problem.likelihood.score(y), 0.0)
        used = np.abs(moves).max(axis=1) > _NULL * np.abs(moves).max()
        net, gross = score[used] @ moves[used], np.abs(score[used]) @ np.abs(moves[used])
        # An idle element has no slope to cancel.
        is_shared = np.count_nonzero(changes, axis=0) > 1
        return bool((np.abs(net) <= _WEIGHT_ERROR * gross)[is_shared].all())

    @property
    def _is_readable(self) -> bool:
        return bool(1 < self.elements.sum() <= _MOST_ELEMENTS)

    @cached_property
    def _natural(self) -> VectorFunction:
        return NaturalValues(self.problem.space).picked(np.flatnonzero(self.elements))

    @property
    def _labels(self) -> np.ndarray:
        return np.array(self.problem.space.layout.labels)[self.elements]

    def _slopes(self, directions: Matrix) -> Matrix:
        return self._natural.jacobian(self.solution.point, directions)


@dataclass(frozen=True, eq=False)
class _Sums(VectorFunction):
    terms: VectorFunction
    weights: Matrix

    def value(self, x: Vector) -> Vector:
        return self.weights @ self.terms.value(x)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return self.weights @ self.terms.jacobian(x, directions)

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        return self.terms.hessian(x, weights @ self.weights)


def _complement(directions: Matrix) -> Matrix:
    """Weights that cancel every direction, in echelon form with the earliest elements leading."""
    unit = np.abs(directions).max(axis=1)
    unit[unit == 0] = 1.0
    rows = linalg.null_space((directions / unit[:, None]).T, rcond=_NULL).T
    pivots: list[int] = []
    for column in range(rows.shape[1]):
        if len(pivots) == len(rows):
            break
        if np.linalg.matrix_rank(rows[:, [*pivots, column]], _NO_WEIGHT) > len(pivots):
            pivots.append(column)
    echelon = np.linalg.solve(rows[:, pivots], rows)
    echelon[np.abs(echelon) < _NO_WEIGHT] = 0.0
    return echelon / unit * unit[pivots, None]


def _with_estimate(formula: str, value: float, se: float | np.floating) -> str:
    return f"{formula} = {value:.6g} (se {se:.3g})"


def _sum(weights: Vector, labels: np.ndarray) -> str:
    terms = [
        ("- " if weight < 0 else "+ ") + f"{abs(weight):.5g} {label}".removeprefix("1 ")
        for weight, label in zip(weights, labels, strict=True)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ")


def _product(powers: Vector, labels: np.ndarray) -> str:
    factors = [
        ("/ " if power < 0 else "* ") + f"{label}^{abs(power):.4g}".removesuffix("^1")
        for power, label in zip(powers, labels, strict=True)
        if power
    ]
    return " ".join(factors).removeprefix("* ")
