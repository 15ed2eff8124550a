"""Searches from several starts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched, chain, islice

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.multistart.maxima import Maxima
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.solution import Solution
from ppmle.workers import mapping

_STRETCHES, _STEPS_PER_STRETCH = 5, 30
# Suggested starts learn from the rounds before theirs. The workers have no say in the rounds' size.
_ROUNDS, _SMALLEST_ROUND = 6, 3
# With few locations, each is moved alone by these multiples of its size.
_MOST_SCANNED, _SCAN = 6, np.arange(-32, 33) / 8
# In standard errors of one row: under a normal's tail, the worst rows are never so far.
_OUTLYING = 10.0
# Some rows fit this much better, in log density, than most of the others.
_COLLAPSED = 12.0
# A spread this many times the coordinate's size comes from a lack of information.
_UNINFORMED = 1e3
# In standard errors: near enough to tell which maximum a start leads to.
_TOLERANCE = 1e-4


class Multistart:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.likelihood, self.box = objective, objective.likelihood, objective.box
        # Suggested starts know nothing of the conditions.
        self.suggest = None if objective.conditions else objective.mixture_starts

    def run(self, start: Vector, found: Maxima, count: int, rng: np.random.Generator) -> None:
        """Add the maxima from ``count`` starts, of which the first, ``start``, has been tried."""
        centre = found.highest.point if found else start
        centre = np.where(self.box.touching(centre), start, centre)
        quick = quickened(self.objective.settings)
        size = count if self.suggest is None else max(count // _ROUNDS, _SMALLEST_ROUND)
        # Steps in other processes cannot move the progress bar.
        sent = quick if self.objective.workers is None else replace(quick, on_step=None)
        climb = partial(guarded_climb, self.likelihood, self.box, sent)
        with np.errstate(all="ignore"), mapping(climb, self.objective.workers) as climbs:
            distant = self._distant(found.highest, quick) if found else iter(())
            wide = self._starts(start, centre, count, rng)
            origins = (centre, start) if self.suggest is None and found else ()
            scanned = chain(
                self._among_outliers(found.highest) if origins else (),
                (
                    x
                    for at in origins
                    for x in self._scanned(at, np.maximum(abs(at), abs(start)))[:1]
                ),
            )
            informed = chain(
                islice(scanned, count // 4),
                islice(self._by_terms(start, quick), count // 4),
                islice(distant, count // 3),
            )
            mixed = chain(informed, self._alternated(wide, found, rng))
            for starts in batched(islice(mixed, count - 1), size):
                # The highest first, which spares the diagnosis of irregular ones below it.
                ascents = filter(None, climbs(starts))
                for ascent in sorted(ascents, key=lambda ascent: -round(ascent.value, 4)):
                    found.admit(ascent)

    def _alternated(
        self, starts: Iterator[Vector], found: Maxima, rng: np.random.Generator
    ) -> Iterator[Vector]:
        for x in starts:
            yield x
            if self.suggest is not None and found:
                suggested = islice(self.suggest(self.box, found.highest.point, rng), 2)
                yield from (y for y in suggested if np.isfinite(self.likelihood.value(y)))

    def _by_terms(self, start: Vector, settings: Settings) -> Iterator[Vector]:
        """The fit to each observed variable alone, since one of them may have a single hill."""
        terms = self.likelihood.parts
        for term in terms if len(terms) > 1 else ():
            x = self.box.interior(maximize(term, start, self.box, settings).point)
            if np.isfinite(self.likelihood.value(x)):
                yield x

    def _distant(self, solution: Solution, settings: Settings) -> Iterator[Vector]:
        """The fit to the rows that are explained worst, then points far along vague profiles."""
        box = self.box
        x = box.interior(solution.point)
        with suppress(ModelError):
            worst = self.likelihood.changed_by_block(partial(_worst_half, x))
            yield maximize(worst, x, box, settings).point
        u, se = box.unconstrain(x), solution.se / box.slopes(x)[0]
        vagueness = np.nan_to_num(se / np.where(box.bounded, 1.0, np.abs(u)))
        outward = np.where(u < 0, -1, 1) * np.where(box.bounded, 8.0, 100 * se)
        for j in np.argsort(-vagueness)[:2]:
            far = box.constrain(np.where(np.arange(x.size) == j, u + outward, u))
            if vagueness[j] > 0.3 and np.isfinite(self.likelihood.value(far)):
                yield maximize(self.likelihood, far, box.fixing(j, far[j]), settings).point

    def _among_outliers(self, solution: Solution) -> Iterator[Vector]:
        """Under a heavy tail, the hills of the rows that the fit has given up.

        The score of such a row is about two over its distance, in any units and from any origin.
        """
        x = solution.point
        with suppress(ModelError):
            distance = 2 / np.median(self.likelihood.map_blocks(_pull_of_worst_half, x), axis=0)
            by_row = solution.se * np.sqrt(self.objective.nobs)
            is_far = np.isfinite(distance) & (distance > _OUTLYING * by_row)
            yield from self._scanned(x, np.where(is_far, distance, 0.0))[:2]

    def _scanned(self, origin: Vector, sizes: Vector) -> list[Vector]:
        """The tops of other hills along the locations' axes, such as a frequency's, best first."""
        locations = np.flatnonzero(self.box.unlimited)
        peaks: list[tuple[float, Vector]] = []
        for j in locations[sizes[locations] > 0] if locations.size <= _MOST_SCANNED else ():
            points = np.tile(origin, (_SCAN.size, 1))
            points[:, j] += _SCAN * sizes[j]
            values = np.array([self.likelihood.value(point) for point in points])
            is_top = (values[1:-1] > values[:-2]) & (values[1:-1] > values[2:])
            peaks += [(values[k], points[k]) for k in np.flatnonzero(is_top) + 1 if _SCAN[k]]
        return [point for _, point in sorted(peaks, key=lambda top: -top[0])]

    def _starts(
        self, start: Vector, centre: Vector, count: int, rng: np.random.Generator
    ) -> Iterator[Vector]:
        """Random moves, in turn as wide as one row's information or as the coordinates' size."""
        box = self.box
        u, first = (box.unconstrain(box.interior(x)) for x in (centre, start))
        curvatures = np.abs(self.likelihood.expand(centre).information.diagonal())
        size = np.where(box.bounded, 1.0, np.maximum(np.abs(u), np.abs(u - first)))
        by_row = np.sqrt(self.objective.nobs / curvatures) / box.slopes(box.interior(centre))[0]
        # Where a coordinate has no information, or next to none, that gives it no scale.
        sound = np.isfinite(by_row) & (by_row < _UNINFORMED * np.where(size > 0, size, np.inf))
        by_row = np.where(sound, by_row, np.maximum(size, 1.0))
        by_row = np.where(box.bounded, np.minimum(by_row, 0.7), by_row)
        spreads = (by_row, np.maximum(size, 10 * by_row), 3 * by_row, np.maximum(size / 2, by_row))
        move = np.zeros(u.size)
        for k in range(count):
            # Each move is followed by its mirror image, so that no side goes unvisited.
            family = k // 2 % 4
            spread = np.where(box.bounded, np.minimum(spreads[family], 1.5), spreads[family])
            origin = first if k % 10 >= 8 else u
            for attempt in range(20):
                is_mirror = k % 2 and not attempt
                move = -move if is_mirror else 0.7**attempt * spread * rng.standard_normal(u.size)
                if np.isfinite(self.likelihood.value(x := box.constrain(origin + move))):
                    yield x
                    break


def quickened(settings: Settings) -> Settings:
    return replace(
        settings, method="newton", tolerance=_TOLERANCE, max_iterations=_STEPS_PER_STRETCH
    )


def guarded_climb(likelihood: Likelihood, box: Box, settings: Settings, x: Vector) -> Ascent | None:
    """A search in stretches, given up as soon as it is seen to collapse on a few rows."""
    path: list[tuple[Vector, float]] = []
    for _ in range(_STRETCHES):
        ascent = maximize(likelihood, x, box, settings)
        x, path = ascent.point, path + ascent.path
        with suppress(ModelError), np.errstate(all="ignore"):
            highest, typical = np.transpose(likelihood.map_blocks(_highest_and_typical, x))
            if highest.max() > max(np.median(typical), 0) + _COLLAPSED:
                return None
        if not ascent.ran_out:
            break
    return replace(ascent, path=path)


def _highest_and_typical(likelihood: Likelihood, x: Vector) -> tuple[float, float]:
    rows = likelihood.pointwise(x)
    return rows.max(), np.quantile(rows, 0.4)


def _pull_of_worst_half(likelihood: Likelihood, x: Vector) -> Vector:
    rows = likelihood.pointwise(x)
    return np.median(np.abs(likelihood.scores(x)[rows <= np.median(rows)]), axis=0)


def _worst_half(x: Vector, likelihood: Likelihood) -> Likelihood:
    rows, weights = likelihood.pointwise(x), likelihood.weights
    shares = np.where(rows < np.median(rows), 1.0, 0.02)
    return likelihood.weighted(shares if weights is None else shares * weights)
