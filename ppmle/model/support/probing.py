"""Finds where a density is positive by evaluating it, for priors whose form does not say."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable

from ppmle.arrays import Array, Mask
from ppmle.graph.analysis.nodes import is_real, number, operands
from ppmle.graph.evaluation.program import IMPOSSIBLE, Program, Values
from ppmle.graph.rebuilding import rebuild

# Below this a density is zero in floating point, though its support may go on.
_UNDERFLOW = np.log(np.finfo(float).tiny)
_FARTHEST = 1e150  # How far out an end is looked for. The square of this is still finite.
# The same for a discrete variable. Up to here, every whole number is a float.
_FARTHEST_WHOLE = 2.0**52
_NUDGE = 1e-3  # Small enough to leave a hyperparameter valid, and far above rounding.
_LAST_DIGITS = 1e-14  # Relative. Bisection ends within a few floats of the number that was written.
# Where to look for a point of positive density.
_MAGNITUDES = np.geomspace(1e-12, 1e12, 24 * 16 + 1)


@dataclass(frozen=True)
class Probe:
    """An elementwise log density of ``value``, with its hyperparameters at ``parents``."""

    logp: Variable
    value: Variable
    data: Values
    parents: Values
    is_whole: bool

    def ends(self, start: Array) -> tuple[Array, Array]:
        """The ends of each element's support. One that a hyperparameter moves is infinite."""
        with np.errstate(all="ignore"):
            inside = self._inside(start)
            below, above = (self._crossing(inside, sense) for sense in (-1, 1))
            # The start may lie on an end, where the least change of that end would leave it out.
            reach = np.maximum(np.abs(inside), 1)
            low, high = np.maximum(below[0], inside - reach), np.minimum(above[0], inside + reach)
            interior = np.round((low + high) / 2) if self.is_whole else (low + high) / 2
            return self._end(interior, *below, -np.inf), self._end(interior, *above, np.inf)

    @cached_property
    def _programs(self) -> list[Program]:
        """The density, and a copy that is NaN where it is set to zero, and has not underflowed."""
        inputs, marked = [self.value, *self.parents], rebuild([self.logp], _marked)
        return [Program(inputs, graphs).bind(self.data) for graphs in ([self.logp], marked)]

    def _at(self, x: Array, changes: Values | None = None, *, marked: bool = False) -> Array:
        parents = {**self.parents, **(changes or {})}.values()
        try:
            return self._programs[marked](x.astype(self.value.dtype), *parents)[0]
        except IMPOSSIBLE:
            return np.full(x.shape, np.nan)

    def _is_excluded(self, x: Array, changes: Values | None = None) -> Mask:
        return np.isnan(self._at(x, changes, marked=True))

    def _inside(self, start: Array) -> Array:
        """A point of positive density for each element, where one can be found."""
        inside = np.broadcast_to(start, np.broadcast_shapes(start.shape, self._at(start).shape))
        candidates = np.concatenate([[0], _MAGNITUDES, -_MAGNITUDES])
        for candidate in np.unique(candidates.round()) if self.is_whole else candidates:
            if (found := self._at(inside) > _UNDERFLOW).all():
                break
            inside = np.where(found, inside, candidate)
        return np.where(self._at(inside) > _UNDERFLOW, inside, start)

    def _crossing(self, inside: Array, sense: int) -> tuple[Array, Array]:
        """The last point of the support in one direction, and the next, which may be infinite."""
        far = np.full(inside.shape, sense * (_FARTHEST_WHOLE if self.is_whole else _FARTHEST))
        last, first = bisected(lambda x: self._at(x) > -np.inf, inside, far, self.is_whole)
        # A density that fades away may have underflowed long before it ends.
        has_faded = (self._at(last) < _UNDERFLOW) & (np.abs(first) > 1 / _FARTHEST)
        if has_faded.any():
            further = bisected(lambda x: ~self._is_excluded(x), last, far, self.is_whole)
            last, first = np.where(has_faded, further, (last, first))
        # A tail that is still falling can overflow into NaN, but hardly at a round number.
        has_overflowed = has_faded & (self._at(last) == -np.inf) & ~_is_round(first)
        is_open = (first == far) | has_overflowed | ~(self._at(inside) > -np.inf)
        return last, np.where(is_open, sense * np.inf, first)

    def _end(self, interior: Array, last: Array, first: Array, absent: float) -> Array:
        is_open = np.isinf(first) | self._moves(interior, last, first)
        end = last if self.is_whole else np.where(_is_round(last), _rounded(last), last)
        return np.where(is_open, absent, end)

    def _moves(self, interior: Array, last: Array, first: Array) -> Mask:
        """Whether a small change of some hyperparameter moves the end between last and first."""
        moves = np.zeros(interior.shape, dtype=bool)
        # On the end itself, a density can be zero, infinite or NaN as its shape decides.
        margin = 0 if self.is_whole else _NUDGE**3 * (last - interior)
        around = last - margin, first + margin
        before = [self._is_excluded(x) for x in around]
        for parent, value in self.parents.items():
            changes = {parent: value + (_NUDGE * ((value == 0) - value) if is_real(parent) else 1)}
            after = [self._is_excluded(x, changes) for x in around]
            is_valid = ~self._is_excluded(interior, changes)
            moves |= is_valid & np.not_equal(before, after).any(axis=0)
        return moves


def bisected(
    holds: Callable[[Array], Mask], inside: Array, outside: Array, is_whole: bool = False
) -> tuple[Array, Array]:
    """The neighbouring numbers between which the test first fails, at any scale.

    Both are ``outside`` where the test holds there.
    """
    ranked, unranked = (np.int64, np.float64) if is_whole else (_rank, _of_rank)
    low, high = np.asarray(ranked(inside)), np.asarray(ranked(outside))
    low = np.where(holds(outside), high, low)
    while ((middle := low // 2 + high // 2 + (low & high & 1)) != np.minimum(low, high)).any():
        passes = holds(np.asarray(unranked(middle)))
        low, high = np.where(passes, middle, low), np.where(passes, high, middle)
    return np.asarray(unranked(low)), np.asarray(unranked(high))


def is_ruled_out(logp: Variable, values: Values) -> Mask:
    """Where the density is zero, and not merely too small for floating point."""
    troubles: list[str] = []
    forms, inputs = [[logp], rebuild([logp], _marked)], list(values)
    with np.errstate(all="ignore", over="call", under="call", call=lambda e, _: troubles.append(e)):
        plain, marked = (Program(inputs, form)(*values.values())[0] for form in forms)
    return ~(plain > -np.inf) & (np.isnan(marked) | (not troubles))


def _marked(node: Apply) -> Variable | None:
    """The rule that makes NaN of a -inf that a density states, to tell it from an underflow."""
    condition, *branches = operands(node.outputs[0], ps.Switch) or [None]
    if not any(number(branch) == -np.inf for branch in branches):
        return None
    return pt.switch(condition, *(x * 0 if number(x) == -np.inf else x for x in branches))


def _rank(x: Array) -> Array:
    """Each float's place among all floats."""
    bits = np.array(x, dtype=np.float64).view(np.int64)
    return np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits)


def _of_rank(rank: Array) -> Array:
    return np.copysign(np.array(np.abs(rank), dtype=np.int64).view(np.float64), rank)


def _rounded(x: Array) -> Array:
    digits = np.vectorize(lambda value: float(f"{value:.12g}"), otypes=[float])(x)
    return np.where(np.abs(x) < 1 / _FARTHEST, 0.0, digits)


def _is_round(x: Array) -> Mask:
    """Whether it is a number as people write them, which rounding can miss by the last digit."""
    return np.isclose(_rounded(x), x, rtol=_LAST_DIGITS, atol=1 / _FARTHEST)
