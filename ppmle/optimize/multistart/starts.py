"""Tries the extra starts: on a sample if there are many rows, and then finishes on all of them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched, chain, islice

import numpy as np

from ppmle.arrays import Vector, irregular, replaced
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood, Subsample
from ppmle.optimize.box import ROOM, jitters
from ppmle.optimize.diagnosis.bounds import off_idle_bounds
from ppmle.optimize.diagnosis.examine import examine, first_ascent
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.multistart.maxima import Maxima
from ppmle.optimize.multistart.screening import STRETCH
from ppmle.optimize.objective import Settings
from ppmle.optimize.solution import Solution
from ppmle.optimize.whitening import whitening_of
from ppmle.tolerances import TIED_LOGLIK
from ppmle.workers import mapping

# Suggested starts learn from the rounds before theirs. The workers have no say in the rounds' size.
_ROUNDS, _SMALLEST_ROUND = 6, 3
_FIRST_ROUND = 4  # Where only the way up was not concave, this many that agree settle it.
# With few locations, each is moved alone by these multiples of its size.
_MOST_SCANNED, _SCAN = 6, np.arange(-32, 33) / 8
# As multiples of a period's or a frequency's start, each a hundredth beyond the last.
_PERIODS = np.exp(np.arange(-250, 251) / 100)
# In standard errors of one row: under a normal's tail, the worst rows are never so far.
_OUTLYING = 10.0
_UNINFORMED = 1e3  # A spread this many times the coordinate's size shows a lack of information.
# On a drawn sample, an end point that is no plain maximum must win by this to be tried further.
_CLEAR_GAIN = 1.0
# Chance never puts the best maximum this far below another on a drawn sample. Of the maxima that
# are further down, only the first few are finished, to be listed.
_BEYOND_CHANCE, _LISTED = 30.0, 3


@np.errstate(all="ignore")
def try_starts(
    first: Ascent, found: Maxima, count: int, rng: np.random.Generator, *, may_stop: bool = False
) -> None:
    """Add the maxima from ``count`` starts, of which the first has been tried.

    With ``may_stop``, a first round that all reach its maximum is enough.
    """
    likelihood, start = first.likelihood, first.start
    if sample := _sample(start, found):
        points = _sample_maxima(sample, start, found, count, rng)
        values = np.array([likelihood.value(x) for x, _ in points])
    # A sample misleads if the other rows lie outside the support that it suggests.
    if not sample or not np.isfinite(values).all():
        _Multistart(found, rng).run(start, count, may_stop)
        return
    for x, reached in (points[k] for k in np.argsort(-values, kind="stable")):
        if ascent := found.screening()(x):
            found.admit(replace(ascent, path=first.path[:1] + ascent.path), reached)


def _sample(start: Vector, found: Maxima) -> Subsample | None:
    """Rows are told apart at two points, between which every coordinate must have an effect."""
    likelihood, box, nobs = found.likelihood, found.box, int(found.objective.nobs)
    if found and found.highest.on_support_boundary.size:
        return None  # The extreme rows set the estimate, and a sample would lack them.
    if found and (best := found.highest).is_regular:
        moved = best.point + best.cov_factor @ irregular(best.cov_factor.shape[1])
        if box.contains(moved):
            return likelihood.subsample(nobs, best.point, moved)
    return likelihood.subsample(nobs, *jitters(box.interior(start), box, (0.1, 0.1)))


def _sample_maxima(
    sample: Subsample, start: Vector, found: Maxima, count: int, rng: np.random.Generator
) -> list[tuple[Vector, int]]:
    """The sample's maxima that are not yet known, and how many starts reached each."""
    box, quiet = found.box, replace(found.objective.settings, on_step=None)
    small = replace(found.objective.seen_as(sample.likelihood), settings=quiet, nobs=sample.size)
    first = examine(first_ascent(small, start), quiet)
    on_sample = Maxima(small, first)
    # A drawn sample shows the hills less truly, and more starts on it cost little.
    count *= 1 if sample.is_exact else 2
    _Multistart(on_sample, rng).run(start, count)
    known = maximize(small.likelihood, found.best.point, box, quiet) if found else None
    margin = TIED_LOGLIK if sample.is_exact else _CLEAR_GAIN
    to_beat = known.value + margin if known else -np.inf
    points = [(ascent.point, 1) for ascent in on_sample.unexplained if ascent.value > to_beat]
    logliks = sorted((solution.loglik for solution in on_sample.counts), reverse=True)
    is_cut = len(logliks) > _LISTED and not sample.is_exact
    floor = min(on_sample.best.loglik - _BEYOND_CHANCE, logliks[_LISTED - 1]) if is_cut else -np.inf
    for solution, reached in on_sample.counts.items():
        if known and on_sample.is_at(solution, known.point, known.value):
            # The first search on the sample only repeated the one on all the rows.
            found.tally(found.best.point, found.best.loglik, reached - (solution is first))
        elif solution.loglik >= floor and (solution.is_ordinary or solution.loglik > to_beat):
            points.append((solution.point, reached))
    return points


class _Multistart:
    def __init__(self, found: Maxima, rng: np.random.Generator) -> None:
        self.found, self.rng = found, rng
        self.objective, self.likelihood, self.box = found.objective, found.likelihood, found.box
        # Suggested starts know nothing of the conditions.
        self.suggest = None if self.objective.conditions else self.objective.mixture_starts
        # A wide move in all of these at once makes a covariance all but singular.
        self._in_factors = np.zeros(self.likelihood.size, dtype=bool)
        for where in self.objective.cholesky_factors:
            self._in_factors[where] = True

    def run(self, start: Vector, count: int, may_stop: bool = False) -> None:
        found, settings = self.found, self.objective.settings
        centre = found.highest.point if found else start
        centre = np.where(self.box.touching(centre), start, centre)
        quick = replace(STRETCH, on_step=settings.on_step)
        size = count if self.suggest is None else max(count // _ROUNDS, _SMALLEST_ROUND)
        # Steps in other processes cannot move the progress bar.
        climb = found.screening()
        climb = climb if settings.workers is None else replace(climb, on_step=None)
        with mapping(climb, settings.workers) as climbs:
            distant = self._distant(found.highest, quick) if found else iter(())
            is_scanned = self.suggest is None and found
            scanned = self._scans(found.highest, centre, start) if is_scanned else iter(())
            informed = chain(
                islice(self._other_periods(start, centre), count // 3),
                islice(scanned, count // 4),
                islice(self._by_terms(start, quick), count // 4),
                islice(distant, count // 3),
            )
            drawn = self._alternated(self._starts(start, centre, count))
            mixed = chain(informed, drawn)
            waiting: list[Ascent | None] = []
            if may_stop and found:
                # Agreement means little unless the widest pair of random starts is part of it.
                near, wide = list(islice(drawn, 2)), list(islice(drawn, 2))
                mixed = chain(islice(informed, _FIRST_ROUND - 2), wide, informed, near, drawn)
                waiting = list(climbs(tuple(islice(mixed, _FIRST_ROUND))))
                if all(end and found.is_at(found.best, end.point, end.value) for end in waiting):
                    found.counts[found.best] += len(waiting)
                    return
            rest = islice(mixed, count - 1 - len(waiting))
            irregular_ends: list[Ascent] = []
            for starts in [tuple(rest)] if waiting else batched(rest, size):
                ascents, waiting = self._highest_first([*waiting, *climbs(starts)]), []
                for ascent in ascents:
                    if self.suggest and not found and not is_maximum(off_idle_bounds(ascent)):
                        irregular_ends.append(ascent)  # A later round may well do better.
                    else:
                        found.admit(ascent)
            for ascent in self._highest_first(irregular_ends):
                found.admit(ascent)

    def _highest_first(self, ascents: Iterable[Ascent | None]) -> list[Ascent]:
        """That order spares the diagnosis of irregular end points below the highest."""
        ends = (replace(ascent, likelihood=self.likelihood) for ascent in ascents if ascent)
        return sorted(ends, key=lambda ascent: -round(ascent.value, 4))

    def _alternated(self, starts: Iterator[Vector]) -> Iterator[Vector]:
        for x in starts:
            yield x
            if self.suggest is not None and self.found:
                suggested = islice(self.suggest(self.box, self.found.highest.point, self.rng), 2)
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
        vagueness[self._in_factors & box.unlimited] = 0
        outward = np.where(u < 0, -1, 1) * np.where(box.bounded, 8.0, 100 * se)
        for j in np.argsort(-vagueness)[:2]:
            far = box.constrain(replaced(u, j, u[j] + outward[j]))
            if vagueness[j] > 0.3 and np.isfinite(self.likelihood.value(far)):
                yield maximize(self.likelihood, far, box.holding(j, far), settings).point

    def _scans(self, solution: Solution, centre: Vector, start: Vector) -> Iterator[Vector]:
        """Other hills: first those of the rows that a fit with a heavy tail has given up.

        The score of such a row is about two over its distance, in any units and from any origin.
        """
        x = solution.point
        with suppress(ModelError):
            distance = 2 / np.median(self.likelihood.map_blocks(_pull_of_worst_half, x), axis=0)
            by_row = solution.se * np.sqrt(self.objective.nobs)
            is_far = np.isfinite(distance) & (distance > _OUTLYING * by_row)
            yield from self._scanned(x, np.where(is_far, distance, 0.0))[:2]
        for origin in (centre, start):
            yield from self._scanned(origin, np.maximum(abs(origin), abs(start)))[:1]

    def _scanned(self, origin: Vector, sizes: Vector) -> list[Vector]:
        """The tops of other hills along the locations' axes, such as a frequency's, best first."""
        locations = np.flatnonzero(self.box.unlimited)
        peaks: list[tuple[float, Vector]] = []
        for j in locations[sizes[locations] > 0] if locations.size <= _MOST_SCANNED else ():
            tops = _tops(self.likelihood.value, origin, j, origin[j] + _SCAN * sizes[j])
            peaks += [(value, point) for value, point in tops if point[j] != origin[j]]
        return _best_first(peaks)

    def _other_periods(self, start: Vector, centre: Vector) -> list[Vector]:
        """The tops of a periodogram, best first."""
        box, coordinates = self.box, np.arange(start.size)
        periods = [j for at in self.objective.periods for j in coordinates[at] if box.free[j]]
        peaks: list[tuple[float, Vector]] = []
        for j in periods[:_MOST_SCANNED]:
            tried = start[j] * _PERIODS
            tried = tried[(box.lower[j] < tried) & (tried < box.upper[j])]
            if self.objective.variances or self.likelihood.curvature(centre) is None:
                # A kernel that was fitted at a wrong period has next to no signal left.
                peaks += _tops(self.likelihood.value, start, j, tried)
            else:
                peaks += _tops(partial(self._rough_profile, j), centre, j, tried)
        return _best_first(peaks)

    @np.errstate(all="ignore")
    def _rough_profile(self, j: int, x: Vector) -> float:
        """After a Gauss-Newton step in the rest, which finds a wave's amplitude and phase."""
        others, curvature = replaced(self.box.free, j, False), self.likelihood.curvature(x)
        if curvature is None or not np.isfinite(curvature).all():
            return -np.inf
        standardised = self.likelihood.score(x) @ whitening_of(curvature, others).cov_factor
        return self.likelihood.value(x) + float(standardised @ standardised) / 2

    def _starts(self, start: Vector, centre: Vector, count: int) -> Iterator[Vector]:
        """Random moves, in turn as wide as one row's information or as the coordinates' size."""
        box, rng = self.box, self.rng
        u, first = (box.unconstrain_inside(x, ROOM) for x in (centre, start))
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
            spread = np.where(self._in_factors, by_row, spread)
            origin = first if k % 10 >= 8 else u
            for attempt in range(20):
                is_mirror = k % 2 and not attempt
                move = -move if is_mirror else 0.7**attempt * spread * rng.standard_normal(u.size)
                if np.isfinite(self.likelihood.value(x := box.constrain(origin + move))):
                    yield x
                    break


def _tops(
    height: Callable[[Vector], float], origin: Vector, j: int, tried: Vector
) -> list[tuple[float, Vector]]:
    points = [replaced(origin, j, value) for value in np.unique(tried)]
    values = np.array([height(point) for point in points])
    is_top = (values[1:-1] > values[:-2]) & (values[1:-1] > values[2:])
    return [(values[k], points[k]) for k in np.flatnonzero(is_top) + 1]


def _best_first(peaks: list[tuple[float, Vector]]) -> list[Vector]:
    return [point for _, point in sorted(peaks, key=lambda top: -top[0])]


def _pull_of_worst_half(likelihood: Likelihood, x: Vector) -> Vector:
    rows = likelihood.pointwise(x)
    return np.median(np.abs(likelihood.scores(x)[rows <= np.median(rows)]), axis=0)


def _worst_half(x: Vector, likelihood: Likelihood) -> Likelihood:
    rows, weights = likelihood.pointwise(x), likelihood.weights
    shares = np.where(rows < np.median(rows), 1.0, 0.02)
    return likelihood.weighted(shares if weights is None else shares * weights)
