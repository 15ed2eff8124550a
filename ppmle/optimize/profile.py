"""The highest likelihood at given values of some quantities, each search starting warm."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.likelihood.vector_function import Coordinates, Stacked, VectorFunction
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.constrained.search import diagnosed
from ppmle.optimize.diagnosis.nonsmooth import AT_ONE_WIDTH, WIDTHS
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.search import Ascent, noise_at
from ppmle.optimize.local.secant import secant_climb
from ppmle.optimize.multistart.enumeration import find_choices
from ppmle.optimize.multistart.variance_profiles import has_other_peak
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.refit import other_maxima
from ppmle.optimize.solution import HigherPoint, Peak, SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.troubles import Trouble
from ppmle.optimize.warm import EndPoint, Predictor, climb_from_best, off_plateau, search_start
from ppmle.tolerances import NEAR_TOP_DISTANCE, NEGLIGIBLE_LOGLIK, NOISE_MULTIPLE, TIED_LOGLIK

# The gain that is left is added to the value, so its error is of the order of the cube of this.
_SETTINGS = Settings(tolerance=NEAR_TOP_DISTANCE, max_iterations=200)
_BRIEF = replace(_SETTINGS, max_iterations=40)
_THOROUGH = Settings(tolerance=1e-6)  # A diagnosis needs its point more precisely.
# A climb by secants ends 3e-4 standard errors from the top, where this gain is left.
_SECANT_GAIN = 3e-4**2 / 2
_MANY_COORDINATES = 30  # Past this, even an exact information costs as much as many scores.
_SMOOTHING_ERROR = 1e-5  # In log-likelihood: a smoothing that no longer moves an interval.
# Along a profile, a maximum shows for at least this many standard errors before it is the highest.
_NOTICE = 0.6


@dataclass(frozen=True, eq=False)
class Target:
    """One quantity to profile, its estimate and standard error, and the range that it keeps."""

    label: str
    function: VectorFunction
    estimate: float
    se: float
    lower: float
    upper: float

    @property
    def coordinate(self) -> int | None:
        return int(self.function.which[0]) if isinstance(self.function, Coordinates) else None


@dataclass(frozen=True, eq=False)
class ProfilePoint:
    """``loglik`` is only a lower bound unless ``is_certain``. ``slope`` is in the first target."""

    values: Vector
    point: Vector
    loglik: float
    slope: float = np.nan
    is_certain: bool = True
    # Whether these values leave some other parameter with no effect.
    loses_parameter: bool = False


class Profile:
    """Remembers where it has been. Raises ``HigherPoint`` if it gets above the solution."""

    def __init__(
        self,
        objective: Objective,
        solution: Solution,
        targets: Sequence[Target],
        origin: ProfilePoint | None = None,
    ) -> None:
        self._objective, self._solution = replace(objective, settings=_SETTINGS), solution
        self._targets, self._unit = targets, solution.units
        self._function = Stacked([target.function for target in targets])
        se = np.nan_to_num([target.se for target in targets])
        is_open = any(np.isnan(target.estimate) for target in targets)
        self._predictor = Predictor(objective.box, solution, self._function, se, is_open)
        self.origin = origin or self._origin()
        self._visited = [self.origin]
        # Where the variances were searched, as a side and a depth; and whether one has two maxima.
        self._checked: list[tuple[Vector, float]] = []
        self._is_contested = len(solution.peaks) > 1

    def at(
        self, values: Vector, start: ProfilePoint | None = None, floor: float = -np.inf
    ) -> ProfilePoint:
        """The maximum with the targets at these values, sought from the nearest one known.

        It is also sought from the fit's other maxima, unless they are below ``floor``.
        """
        impossible = ProfilePoint(values, self.origin.point, -np.inf)
        if (held := self._held(values)) is None:
            return impossible
        starts = list(self._starts(values, start))
        found = (
            self._by_secants(held, values, starts[0])
            or self._over_kinks(held, values, starts[0])
            or self._from(held, values, starts)
            or self._past_poles(held, values)
            or impossible
        )
        for peak in self._other_maxima:
            if peak.loglik > max(found.loglik, floor):
                found = self._from(held, values, [[peak.point]], found.loglik) or found
        if better := self._along_variances(held, found.point, found.loglik):
            found = ProfilePoint(values, better.point, better.loglik)
        self._require_below_top(found)
        if found.is_certain and np.isfinite(found.loglik):
            self._visited.append(found)
        return found

    def roughly_at(self, values: Vector) -> ProfilePoint:
        """A lower bound from plain searches, for when no diagnosis is worth its cost."""
        best = ProfilePoint(values, self.origin.point, -np.inf)
        if (held := self._held(values)) is None:
            return best
        for guesses in self._starts(values, None):
            end = climb_from_best(held, guesses, self._unit, _BRIEF)
            if end and end.value > best.loglik:
                best = ProfilePoint(values, end.point, end.value, is_certain=False)
        return best

    @cached_property
    def search_start(self) -> Vector:
        """Where the solution's own search began, unless that was already on a plateau."""
        return search_start(self._objective, self._solution)

    def _origin(self) -> ProfilePoint:
        """The maximum; or, if that is far out on a plateau, a point nearly as good but nearer."""
        solution = self._solution
        x, value = solution.point, solution.loglik
        is_endless = not np.isfinite(self._function.value(x)).all()
        if is_endless or (solution.limit != x)[~np.isnan(solution.limit)].any():
            x, value = off_plateau(self._objective, solution)
        return ProfilePoint(self._function.value(x), x, value)

    def _require_below_top(self, found: ProfilePoint) -> None:
        if (gain := found.loglik - self._solution.loglik) > TIED_LOGLIK:
            noise = noise_at(self._objective.likelihood, found.point, self._objective.box)
            slack = 0 if self._solution.is_regular else NEGLIGIBLE_LOGLIK
            if gain > NOISE_MULTIPLE * noise + slack or gain == np.inf:
                raise HigherPoint(found.point)

    def _held(self, values: Vector) -> Objective | None:
        objective, conditions = self._objective, Conditions.none()
        box = objective.box
        for target, value in zip(self._targets, values, strict=True):
            if (j := target.coordinate) is None:
                held = np.array([value])
                conditions += Conditions(target.function, held, held, (target.label,))
                continue
            is_fraction = j in objective.whole_numbers and value != round(value)
            if is_fraction or not box.lower[j] <= value <= box.upper[j]:
                return None
            box = box.fixing(j, value)
        return replace(objective, box=box, conditions=conditions + objective.conditions)

    def _starts(self, values: Vector, start: ProfilePoint | None) -> Iterator[list[Vector]]:
        """Sets of guesses; one search sets out from the best of each."""
        known = [(visited.values, visited.point) for visited in self._visited]
        yield self._predictor.guesses(values, known, start.point if start else None)
        if self._solution.is_sticky:
            yield [self.search_start]

    def _by_secants(
        self, held: Objective, values: Vector, guesses: list[Vector]
    ) -> ProfilePoint | None:
        """Where the information is costly, as when it is differenced, make do with the fit's."""
        likelihood, box = held.likelihood, held.box
        is_costly = not likelihood.has_exact_information or likelihood.size > _MANY_COORDINATES
        if not (is_costly and self._solution.is_regular) or held.conditions or self._is_enumerated:
            return None
        x = max((box.clip(guess) for guess in guesses[:-1]), key=likelihood.value)
        top = secant_climb(
            likelihood,
            x,
            self._predictor.held_covariance(box.free),
            lambda *_: _SECANT_GAIN,
            lambda at, step: step if box.contains(at + step) else (box.clip(at + step) - at) / 2,
        )
        if top is None or not top.is_top:
            return None
        # Next to a deviation of zero every slope is small, whether or not that is the top.
        room = np.minimum(top.point - box.lower, box.upper - top.point)
        if (room < self._unit / 10)[box.free].any():
            return None
        slope = float(top.score[self._targets[0].coordinate])
        return ProfilePoint(values, top.point, top.value, slope)

    def _over_kinks(
        self, held: Objective, values: Vector, guesses: list[Vector]
    ) -> ProfilePoint | None:
        """Follow the maximum of ever less rounded kinks, which is far quicker than a diagnosis."""
        likelihood, nonsmooth = held.likelihood, held.likelihood.nonsmooth
        is_only_kinked = self._solution.troubles.keys() == {Trouble.KINK}
        if nonsmooth is None or not is_only_kinked or self._is_enumerated:
            return None
        x = max((held.box.clip(guess) for guess in guesses), key=likelihood.value)
        if likelihood.value(x) == -np.inf:
            return None
        for width in (widths := WIDTHS[:-2]):
            smoothed = held.seen_as(nonsmooth.smoothed(x, width))
            end = climb_from_best(smoothed, [x], self._unit, AT_ONE_WIDTH)
            whitening = None if end is None or end.ascent.ran_out else end.ascent.whitening
            if end is None or whitening is None or whitening.decrement > NEAR_TOP_DISTANCE:
                break
            error = abs((value := likelihood.value(x := end.point)) - end.value)
            if error < (NEGLIGIBLE_LOGLIK if width == widths[-1] else _SMOOTHING_ERROR):
                return ProfilePoint(values, x, value, self._slope(end))
        return None

    def _past_poles(self, held: Objective, values: Vector) -> ProfilePoint | None:
        is_linear = all(target.coordinate is not None for target in self._targets)
        return None if is_linear else self._from(held, values, [self._predictor.across()])

    def _along_variances(self, held: Objective, x: Vector, value: float) -> Solution | None:
        """A higher maximum. Sought at intervals, and at every point once a variance has had two."""
        if not (np.isfinite(value) and held.n_effects.any()):
            return None
        side = np.sign(x - self._solution.point) * ~held.box.free
        depth = float(np.sqrt(2 * max(self._solution.loglik - value, 0)))
        is_near = any((s == side).all() and abs(d - depth) < _NOTICE for s, d in self._checked)
        if is_near and not self._is_contested:
            return None
        self._checked.append((side, depth))
        here = Solution.regular(x, value, self._predictor.held_cov_factor(held.box.free))
        with np.errstate(all="ignore"), suppress(SearchFailed, ModelError):
            if held.conditions or has_other_peak(held, here):
                found = solve(held, x, starts=1)
                self._is_contested |= len(found.peaks) > 1 or found.loglik > value + TIED_LOGLIK
                return found if found.loglik > value + TIED_LOGLIK else None
        return None

    def _from(
        self, held: Objective, values: Vector, starts: list[list[Vector]], floor: float = -np.inf
    ) -> ProfilePoint | None:
        """The best end of a search from each set of guesses, if any gets above the floor."""
        climbs = (climb_from_best(held, guesses, self._unit, _SETTINGS) for guesses in starts)
        if not (ends := [end for end in climbs if end and not end.value < floor]):
            return None
        found = self._settled(held, values, max(ends, key=lambda end: end.value))
        if found.loglik == np.inf and held.is_mixture:
            # Such a mixture has spikes everywhere, which the fit has passed over as well.
            return None if floor > -np.inf else replace(found, loglik=-np.inf, is_certain=False)
        return found

    def _settled(self, held: Objective, values: Vector, end: EndPoint) -> ProfilePoint:
        """The end of a search if it is plainly a maximum, and otherwise its full diagnosis."""
        x, fitted = end.point, self._solution
        if fitted.is_smooth and not self._is_enumerated and self._is_top(end.ascent):
            assert end.ascent.whitening is not None
            gain = end.ascent.whitening.decrement**2 / 2
            return ProfilePoint(values, x, end.value + gain, self._slope(end))
        if abs(end.value - fitted.loglik) < TIED_LOGLIK and fitted.flat.size:
            return ProfilePoint(values, x, end.value)
        thorough = replace(held, settings=_THOROUGH)
        try:
            with np.errstate(all="ignore"):
                if end.constrained is None:
                    solution = solve(thorough, x, starts=1)
                else:
                    solution = diagnosed(thorough, end.constrained, end.ascent, starts=1)
        except (SearchFailed, ModelError):
            return ProfilePoint(values, x, end.value, is_certain=False)
        is_losing = fitted.is_regular and solution.n_unidentified > 0
        loglik = max(solution.loglik, end.value)
        return ProfilePoint(values, solution.point, loglik, loses_parameter=is_losing)

    def _is_top(self, ascent: Ascent) -> bool:
        if is_maximum(ascent, NEAR_TOP_DISTANCE):
            return True
        # The directions in which the fit itself was level may well stay so.
        whitening, count = ascent.whitening, self._solution.flat.shape[1]
        if whitening is None or not count or whitening.weak.shape[1] > count:
            return False
        if whitening.decrement > 2 * NEAR_TOP_DISTANCE:
            return False
        moving = whitening.weak.any(axis=1)
        weak, reach = whitening.weak[moving], np.maximum(np.abs(ascent.point), self._unit)
        lines = weak / np.abs(weak / reach[moving, None]).max(axis=0, initial=0)
        return bool((np.abs(ascent.expansion.score[moving] @ lines) < TIED_LOGLIK).all())

    def _slope(self, end: EndPoint) -> float:
        """By the envelope theorem, the score in the coordinate that holds the first target."""
        (_, score, information), whitening = end.ascent.expansion, end.ascent.whitening
        assert whitening is not None
        if not self._targets:
            return np.nan
        if (j := self._targets[0].coordinate) is None:
            assert end.constrained is not None
            j = end.constrained.elimination.pivots[0]
        moving = whitening.cov_factor.any(axis=1)
        return float(score[j] - information[j, moving] @ whitening.step[moving])

    @cached_property
    def _other_maxima(self) -> list[Peak]:
        return other_maxima(self._objective, self._solution)

    @cached_property
    def _is_enumerated(self) -> bool:
        return bool(find_choices(self._objective, self._solution.point))
