"""The highest likelihood at given values of some quantities, each search starting warm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.inference.intervals.feasible_starts import (
    off_plateau,
    repaired_start,
    rival_maxima,
    search_start,
    within_walls,
)
from ppmle.optimize.constrained.conditions import Conditions, Function, Stacked
from ppmle.optimize.constrained.elimination import ConstrainedLikelihood, ascend
from ppmle.optimize.constrained.search import diagnosed, feasible_exchange
from ppmle.optimize.diagnosis.exploring import HigherPoint
from ppmle.optimize.enumeration import Choices, find_choices
from ppmle.optimize.local.certificate import is_maximum, noise_at
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.local.secant import secant_climb
from ppmle.optimize.multistart.rivals import Lookout
from ppmle.optimize.objective import Settings
from ppmle.optimize.solution import Peak, SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.troubles import Trouble
from ppmle.problem.functions.derivatives import Coordinates
from ppmle.problem.functions.lookup import units_of
from ppmle.problem.problem import Problem

# The gain that is left is added to the value, so its error is of the order of the cube of this.
_SETTINGS = Settings(tolerance=1e-3, max_iterations=200)
_GLANCE = Settings(tolerance=1e-3, max_iterations=40)
_SOFTENED = Settings(tolerance=1e-6, max_iterations=200)
# A point this close to the fit's log-likelihood is a maximum, with no need of a diagnosis.
_AS_HIGH = 1e-4
# A climb by secants ends 3e-4 standard errors from the top, where this gain is left.
_SECANT_GAIN = 3e-4**2 / 2
_WIDTHS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)


@dataclass(frozen=True, eq=False)
class Target:
    """One quantity to profile, its estimate and standard error, and the range that it keeps."""

    label: str
    function: Function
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
        problem: Problem,
        solution: Solution,
        targets: Sequence[Target],
        origin: ProfilePoint | None = None,
    ) -> None:
        self._problem, self._solution = replace(problem, settings=_SETTINGS), solution
        self._targets, self._unit = targets, units_of(solution)
        self._function = Stacked([target.function for target in targets])
        self.origin = origin or self._origin()
        self._visited, self._lookout = [self.origin], Lookout(solution)

    def at(
        self, values: Vector, start: ProfilePoint | None = None, floor: float = -np.inf
    ) -> ProfilePoint:
        """The maximum with the targets at these values, sought from the nearest one known.

        It is also sought from the fit's other maxima, unless they are below ``floor``.
        """
        if (problem := self._held(values)) is None:
            return ProfilePoint(values, self.origin.point, -np.inf)
        starts = list(self._starts(values, start))
        height = (
            self._by_secants(problem, values, starts[0])
            or self._over_kinks(problem, values, starts[0])
            or self._from(problem, values, starts)
            or self._from(problem, values, self._across())
            or ProfilePoint(values, self.origin.point, -np.inf)
        )
        for peak in self._rivals:
            if peak.loglik > max(height.loglik, floor):
                height = self._from(problem, values, [[peak.point]], height.loglik) or height
        if better := self._lookout.higher(
            problem.objective, height.point, height.loglik, self._held_root
        ):
            height = ProfilePoint(values, better.point, better.loglik)
        if (gain := height.loglik - self._solution.loglik) > 1e-4:
            noise = noise_at(self._problem.likelihood, height.point, self._problem.box)
            if gain > 20 * noise + (0 if self._solution.is_regular else 1e-3) or gain == np.inf:
                raise HigherPoint(height.point)
        if height.is_certain and np.isfinite(height.loglik):
            self._visited.append(height)
        return height

    def roughly_at(self, values: Vector) -> ProfilePoint:
        """A lower bound from plain searches, for when no diagnosis is worth its cost."""
        problem, best = self._held(values), ProfilePoint(values, self.origin.point, -np.inf)
        for guesses in self._starts(values, None) if problem else ():
            assert problem is not None
            if (climb := self._climb(problem, guesses, _GLANCE)) and climb[1].value > best.loglik:
                view, ascent = climb
                x = ascent.point if view is None else view.lifted_or_anchor(ascent.point)
                best = ProfilePoint(values, x, ascent.value, is_certain=False)
        return best

    def _from(
        self, problem: Problem, values: Vector, starts: list[list[Vector]], floor: float = -np.inf
    ) -> ProfilePoint | None:
        """The best end of a search from each set of guesses, if any gets above the floor."""
        climbs = (self._climb(problem, guesses, _SETTINGS) for guesses in starts)
        found = [climb for climb in climbs if climb is not None and not climb[1].value < floor]
        if not found:
            return None
        height = self._settled(problem, values, *max(found, key=lambda climb: climb[1].value))
        if height.loglik == np.inf and any(term.is_mixture for term in problem.graph.terms):
            # Such a mixture has spikes everywhere, which the fit has passed over as well.
            return None if floor > -np.inf else replace(height, loglik=-np.inf, is_certain=False)
        return height

    def _across(self) -> list[list[Vector]]:
        """Far points on both sides: no small step takes a function such as 1/b past its pole."""
        if all(target.coordinate is not None for target in self._targets):
            return []
        step = self._tangent @ np.nan_to_num([target.se for target in self._targets])
        return [[self._solution.point + size * step for size in (-30, -3, 3, 30)]]

    def _origin(self) -> ProfilePoint:
        """The maximum; or, if that is far out on a plateau, a point nearly as good but nearer."""
        solution = self._solution
        x, value = solution.point, solution.loglik
        is_endless = not np.isfinite(self._function.value(x)).all()
        if is_endless or (solution.limit != x)[~np.isnan(solution.limit)].any():
            x, value = off_plateau(self._problem, solution)
        return ProfilePoint(self._function.value(x), x, value)

    def _held(self, values: Vector) -> Problem | None:
        box, conditions = self._problem.box, Conditions.none()
        for target, value in zip(self._targets, values, strict=True):
            if (j := target.coordinate) is None:
                held = np.array([value])
                conditions += Conditions(target.function, held, held, (target.label,))
                continue
            is_fraction = self._problem.space.discrete[j] and value != round(value)
            if is_fraction or not box.lower[j] <= value <= box.upper[j]:
                return None
            box = box.fixing(j, value)
        return replace(self._problem, box=box, conditions=conditions + self._problem.conditions)

    def _starts(self, values: Vector, start: ProfilePoint | None) -> Iterator[list[Vector]]:
        """Sets of guesses; one search sets out from the best of each."""
        spread = np.nan_to_num([target.se for target in self._targets])
        spread = np.where(spread > 0, spread, 1.0)
        near, *others = sorted(
            self._visited,
            key=lambda h: (h is not start, np.linalg.norm((h.values - values) / spread)),
        )
        gap = values - near.values
        guesses = self._moved(near.point, self._tangent @ gap)
        if others and (chord := (near.values - others[0].values) / spread).any():
            share = (gap / spread) @ chord / (chord @ chord)
            rest = self._tangent @ (gap - share * chord * spread)
            guesses += self._moved(near.point, share * (near.point - others[0].point) + rest)
            guesses += self._by_powers(others[0], near, values)
        yield [*guesses, near.point]
        # From a plateau or a bound no slope shows that the maximum has come back inside.
        if self._solution.troubles.keys() & {Trouble.RUNAWAY, Trouble.BOUND, Trouble.RIDGE}:
            yield [search_start(self._problem, self._solution)]

    @cached_property
    def _tangent(self) -> Matrix:
        """The regression of the coordinates on the targets; along a ridge, the ridge itself."""
        solution = self._solution
        is_ridge = solution.flat.size and np.isnan([t.estimate for t in self._targets]).any()
        directions = solution.flat if is_ridge else solution.observed_root
        slopes = self._function.jacobian(solution.point, directions)
        return directions @ np.linalg.pinv(np.nan_to_num(slopes, posinf=0, neginf=0))

    @cached_property
    def _held_root(self) -> Matrix:
        """A factor of the fit's covariance, given the targets."""
        root = self._solution.observed_root
        return root - self._tangent @ self._function.jacobian(self._solution.point, root)

    def _moved(self, x: Vector, move: Vector) -> list[Vector]:
        box = self._problem.box
        if box.contains(x + 2 * move):
            return [x + move]
        with np.errstate(all="ignore"):
            bent = box.constrain(box.unconstrain(x) + move / box.slopes(x)[0])
        return [np.where(np.isfinite(bent), bent, x), *[x + move] * box.contains(x + move)]

    def _by_powers(self, far: ProfilePoint, near: ProfilePoint, values: Vector) -> list[Vector]:
        """A long stride along a curved ridge, such as that of a product, follows a power law."""
        with np.errstate(all="ignore"):
            ahead, behind = np.log(values[0] / near.values[0]), np.log(near.values / far.values)[0]
            guess = near.point * (near.point / far.point) ** (ahead / behind)
        return [np.where(np.isfinite(guess), guess, near.point)] if abs(ahead) > 1 else []

    def _climb(
        self, problem: Problem, guesses: list[Vector], settings: Settings
    ) -> tuple[ConstrainedLikelihood | None, Ascent] | None:
        likelihood, box = problem.likelihood, problem.box
        points = [box.clip(guess) for guess in guesses]
        if problem.conditions:
            exchanges = [
                e for x in points if (e := feasible_exchange(problem.objective, x, self._unit))
            ]
            if not exchanges and box.touching(points[-1]).any():
                inside = feasible_exchange(problem.objective, box.interior(points[-1]), self._unit)
                exchanges = [inside] if inside else []
            if not exchanges:
                exchanges = within_walls(problem, points[-1], self._unit)
            if not exchanges:
                return None
            best = max(exchanges, key=lambda exchange: likelihood.value(exchange.anchor))
            return ascend(likelihood, best, settings)
        values = [likelihood.value(x) for x in points]
        x = (
            points[np.argmax(values)]
            if max(values) > -np.inf
            else repaired_start(problem, points[-1])
        )
        return None if x is None else (None, maximize(likelihood, x, box, settings))

    def _by_secants(
        self, problem: Problem, values: Vector, guesses: list[Vector]
    ) -> ProfilePoint | None:
        """Where the information is differenced, as for random effects, make do with the fit's."""
        likelihood, solution, box = problem.likelihood, self._solution, problem.box
        is_dear = not likelihood.has_exact_information
        if not (is_dear and solution.is_regular) or problem.conditions or self._choices:
            return None
        root = np.where(box.free[:, None], self._held_root, 0.0)
        x = max((box.clip(guess) for guess in guesses[:-1]), key=likelihood.value)
        top = secant_climb(
            likelihood,
            x,
            root @ root.T,
            lambda _: _SECANT_GAIN,
            lambda at, step: step if box.contains(at + step) else (box.clip(at + step) - at) / 2,
        )
        if top is None or not top.is_top:
            return None
        # Next to a deviation of zero every slope is small, whether or not that is the top.
        room = np.minimum(top.point - box.lower, box.upper - top.point)
        if (room < self._unit / 10)[box.free].any():
            return None
        return ProfilePoint(
            values, top.point, top.value, float(top.score[self._targets[0].coordinate])
        )

    def _over_kinks(
        self, problem: Problem, values: Vector, guesses: list[Vector]
    ) -> ProfilePoint | None:
        """Follow the maximum of ever less rounded kinks, which is far quicker than a diagnosis."""
        likelihood, edges = problem.likelihood, problem.likelihood.edges
        if edges is None or self._solution.troubles.keys() != {Trouble.KINK} or self._choices:
            return None
        x = max((problem.box.clip(guess) for guess in guesses), key=likelihood.value)
        if likelihood.value(x) == -np.inf:
            return None
        for width in _WIDTHS:
            soft = replace(problem, likelihood=edges.softened(x, width))
            if (climb := self._climb(soft, [x], _SOFTENED)) is None:
                return None
            view, ascent = climb
            if ascent.frame is None or ascent.ran_out or ascent.frame.decrement > 1e-3:
                return None
            x = ascent.point if view is None else view.lifted_or_anchor(ascent.point)
            if abs((value := likelihood.value(x)) - ascent.value) < 1e-5 or width == _WIDTHS[-1]:
                break
        is_near = abs(value - ascent.value) < 1e-3
        return ProfilePoint(values, x, value, self._slope(view, ascent)) if is_near else None

    def _settled(
        self, problem: Problem, values: Vector, view: ConstrainedLikelihood | None, ascent: Ascent
    ) -> ProfilePoint:
        """The end of a search if it is plainly a maximum, and otherwise its full diagnosis."""
        x = ascent.point if view is None else view.lifted_or_anchor(ascent.point)
        if not self._is_rough and self._is_top(problem, view, ascent):
            assert ascent.frame is not None
            gain = ascent.frame.decrement**2 / 2
            return ProfilePoint(values, x, ascent.value + gain, self._slope(view, ascent))
        if abs(ascent.value - self._solution.loglik) < _AS_HIGH and self._solution.flat.size:
            return ProfilePoint(values, x, ascent.value)
        thorough = replace(problem, settings=Settings(tolerance=1e-6))
        try:
            with np.errstate(all="ignore"):
                if view is None:
                    solution = solve(thorough.objective, x, starts=1)
                else:
                    solution = diagnosed(thorough.objective, view, ascent, starts=1)
        except (SearchFailed, ModelError):
            return ProfilePoint(values, x, ascent.value, is_certain=False)
        is_losing = self._solution.is_regular and solution.n_unidentified > 0
        loglik = max(solution.loglik, ascent.value)
        return ProfilePoint(values, solution.point, loglik, loses_parameter=is_losing)

    def _is_top(self, problem: Problem, view: ConstrainedLikelihood | None, ascent: Ascent) -> bool:
        box = problem.box if view is None else view.exchange.box
        if is_maximum(view or problem.likelihood, ascent, box, _SETTINGS.tolerance):
            return True
        # The directions in which the fit itself was level may well stay so.
        frame, count = ascent.frame, self._solution.flat.shape[1]
        if frame is None or not count or frame.weak.shape[1] > count or frame.decrement > 2e-3:
            return False
        moving = frame.weak.any(axis=1)
        reach = np.maximum(np.abs(ascent.point), self._unit)[moving, None]
        lines = frame.weak[moving] / np.abs(frame.weak[moving] / reach).max(axis=0, initial=0)
        return bool((np.abs(ascent.expansion.score[moving] @ lines) < 1e-4).all())

    def _slope(self, view: ConstrainedLikelihood | None, ascent: Ascent) -> float:
        """By the envelope theorem, the score in the coordinate that holds the first target."""
        assert ascent.frame is not None
        if not self._targets:
            return np.nan
        if (j := self._targets[0].coordinate) is None:
            assert view is not None
            j = view.exchange.pivots[0]
        (_, score, information), frame = ascent.expansion, ascent.frame
        moving = frame.root.any(axis=1)
        return float(score[j] - information[j, moving] @ (frame.root @ frame.score)[moving])

    @cached_property
    def _rivals(self) -> list[Peak]:
        return rival_maxima(self._problem, self._solution)

    @cached_property
    def _is_rough(self) -> bool:
        is_edged = self._solution.troubles.keys() & {Trouble.WALL, Trouble.KINK}
        return bool(is_edged or self._choices)

    @cached_property
    def _choices(self) -> dict[int, Choices]:
        return find_choices(self._problem.objective, self._solution.point)
