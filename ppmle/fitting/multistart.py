"""Searches from several starts, and keeps the best maximum that is not a spike."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain, islice

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.diagnosis.examine import examine
from ppmle.fitting.diagnosis.unbounded import is_unbounded
from ppmle.fitting.solution import Peak, SearchFailed, Solution
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.scattered import each_part, viewed
from ppmle.likelihood.total import Total
from ppmle.optimize.box import Box
from ppmle.optimize.certificate import is_maximum, noise_at
from ppmle.optimize.search import Ascent, Settings, maximize
from ppmle.workers import Workers, mapping

_STRETCHES, _STEPS_PER_STRETCH = 5, 30
# Suggested starts learn from the rounds before theirs. The workers have no say in the rounds' size.
_ROUNDS, _SMALLEST_ROUND = 6, 3
# Some rows fit this much better, in log density, than most of the others.
_COLLAPSED = 12.0
# A maximum that rests on fewer rows than this, and is very narrow, fits a coincidence.
_FEWEST_ROWS = 5.0
SPURIOUS = "a narrow spike on a few observations"


@dataclass
class _Candidate:
    solution: Solution
    count: int = 1
    remark: str = ""


@dataclass(frozen=True)
class Multistart:
    likelihood: Likelihood
    box: Box
    settings: Settings
    n_rows: int
    # More starts from the best point so far, for a model whose structure suggests some.
    suggest: Callable[[Vector, np.random.Generator], Iterator[Vector]] | None = None
    workers: Workers = None

    def run(
        self, first: Ascent, outcome: Solution | None, count: int, rng: np.random.Generator
    ) -> Solution | None:
        """The best solution from ``count`` starts, the first of which has been tried."""
        is_usable = outcome is not None and np.isfinite(outcome.loglik)
        found = [_Candidate(outcome)] if outcome is not None and is_usable else []
        start = first.path[0][0]
        centre = found[0].solution.point if found else start
        centre = np.where(self.box.touching(centre), start, centre)
        quick = replace(
            self.settings, method="newton", tolerance=1e-4, max_iterations=_STEPS_PER_STRETCH
        )
        size = count if self.suggest is None else max(count // _ROUNDS, _SMALLEST_ROUND)
        # Steps in other processes cannot move the progress bar.
        sent = quick if self.workers is None else replace(quick, on_step=None)
        climb = partial(_climb, self.likelihood, self.box, sent)
        with np.errstate(all="ignore"), mapping(climb, self.workers) as climbs:
            distant = self._distant(found[0].solution, quick) if found else iter(())
            wide = self._starts(start, centre, count, rng)
            informed = chain(
                islice(self._by_terms(start, quick), count // 4), islice(distant, count // 3)
            )
            mixed = chain(informed, self._alternated(wide, found, rng))
            for starts in batched(islice(mixed, count - 1), size):
                for ascent in filter(None, climbs(starts)):
                    self._admit(ascent, found)
            if not found:
                return outcome
            best = self._best(found)
        found.sort(key=lambda c: (c is not best, -c.solution.loglik))
        peaks = tuple(Peak(c.solution.limit, c.solution.loglik, c.count, c.remark) for c in found)
        return replace(best.solution, peaks=peaks)

    def _alternated(
        self, starts: Iterator[Vector], found: list[_Candidate], rng: np.random.Generator
    ) -> Iterator[Vector]:
        for x in starts:
            yield x
            if self.suggest is not None and found:
                best = max(found, key=lambda candidate: candidate.solution.loglik).solution
                suggested = islice(self.suggest(best.point, rng), 2)
                yield from (y for y in suggested if np.isfinite(self.likelihood.value(y)))

    def _by_terms(self, start: Vector, settings: Settings) -> Iterator[Vector]:
        """The fit to each observed variable alone, since one of them may have a single hill."""
        terms = self.likelihood.parts if isinstance(self.likelihood, Total) else ()
        for term in terms if len(terms) > 1 else ():
            x = self.box.interior(maximize(term, start, self.box, settings).point)
            if np.isfinite(self.likelihood.value(x)):
                yield x

    def _distant(self, solution: Solution, settings: Settings) -> Iterator[Vector]:
        """The fit to the rows that are explained worst, then points far along vague profiles."""
        box = self.box
        x = box.interior(solution.point)
        with suppress(ModelError):
            worst = viewed(self.likelihood, partial(_worst_half, x))
            yield maximize(worst, x, box, settings).point
        u, se = box.unconstrain(x), np.linalg.norm(solution.root, axis=1) / box.slopes(x)[0]
        vagueness = np.nan_to_num(se / np.where(box.bounded, 1.0, np.abs(u)))
        outward = np.where(u < 0, -1, 1) * np.where(box.bounded, 8.0, 100 * se)
        for j in np.argsort(-vagueness)[:2]:
            far = box.constrain(np.where(np.arange(x.size) == j, u + outward, u))
            if vagueness[j] > 0.3 and np.isfinite(self.likelihood.value(far)):
                yield maximize(self.likelihood, far, box.fixing(j, far[j]), settings).point

    def _starts(
        self, start: Vector, centre: Vector, count: int, rng: np.random.Generator
    ) -> Iterator[Vector]:
        """Random moves, in turn as wide as one row's information or as the coordinates' size."""
        box = self.box
        u, first = (box.unconstrain(box.interior(x)) for x in (centre, start))
        bends = np.abs(self.likelihood.expand(centre).information.diagonal())
        size = np.where(box.bounded, 1.0, np.maximum(np.abs(u), np.abs(u - first)))
        by_row = np.sqrt(self.n_rows / bends) / box.slopes(box.interior(centre))[0]
        # Where a coordinate has no information, or next to none, that gives it no scale.
        sound = np.isfinite(by_row) & (by_row < 1e3 * np.where(size > 0, size, np.inf))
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

    def _admit(self, ascent: Ascent, found: list[_Candidate]) -> None:
        if self._count(ascent.point, ascent.value, found):
            return
        if not is_maximum(self.likelihood, ascent, self.box):
            # An irregular end point is worth its long diagnosis only if it could win.
            to_beat = max((c.solution.loglik for c in found), default=-np.inf)
            if ascent.value < to_beat + 1e-6 or is_unbounded(self.likelihood, ascent, self.box):
                return
        try:
            further = maximize(self.likelihood, ascent.point, self.box, self.settings)
            whole = replace(further, path=ascent.path + further.path[1:])
            solution = examine(self.likelihood, whole, self.box, self.settings)
        except SearchFailed:
            return
        if np.isfinite(solution.loglik) and not self._count(solution.point, solution.loglik, found):
            found.append(_Candidate(solution))

    def _count(self, x: Vector, value: float, found: list[_Candidate]) -> bool:
        """Add to the tally of the known maximum that this is, if it is one."""
        for candidate in found:
            known = candidate.solution
            if abs(known.loglik - value) < self._tie(known):
                apart = np.abs(x - known.point) > 0.3 * np.linalg.norm(known.root, axis=1) + 1e-12
                if known.flat.size or known.rough.size or not apart.any():
                    candidate.count += 1
                    return True
        return False

    def _tie(self, solution: Solution) -> float:
        return max(
            1e-4 if solution.flat.size else 1e-6,
            10 * noise_at(self.likelihood, solution.point, self.box),
        )

    def _best(self, found: list[_Candidate]) -> _Candidate:
        """The highest, but of equals the earliest, which is the one from the user's start."""
        for candidate in found:
            if any(self._is_spike(candidate.solution, other.solution) for other in found):
                candidate.remark = SPURIOUS
        sound = [candidate for candidate in found if not candidate.remark] or found
        top = max(candidate.solution.loglik for candidate in sound)
        return next(c for c in sound if c.solution.loglik > top - self._tie(c.solution))

    def _is_spike(self, high: Solution, other: Solution) -> bool:
        """Whether a higher maximum holds less likelihood than another, and rests on few rows."""
        if high.loglik <= other.loglik + 1e-6 or not (high.is_regular and other.is_regular):
            return False
        shrunk = self.box.bounded & (self._log_distance(other) - self._log_distance(high) > 1)
        if not shrunk.any() or self._log_mass(high) > self._log_mass(other) + 2:
            return False
        try:
            sizes, squares = np.sum(each_part(self.likelihood, _score_sums, high.point, shrunk), 0)
        except ModelError:
            return False
        return bool((sizes**2 / squares < _FEWEST_ROWS).any())

    def _log_distance(self, solution: Solution) -> Vector:
        return np.log(solution.point - self.box.lower)

    def _log_mass(self, solution: Solution) -> float:
        root = solution.root / self.box.slopes(solution.point)[0][:, None]
        return solution.loglik + float(np.linalg.slogdet(root[self.box.free])[1])


def _climb(likelihood: Likelihood, box: Box, settings: Settings, x: Vector) -> Ascent | None:
    """A search in stretches, given up as soon as it is seen to collapse on a few rows."""
    path: list[tuple[Vector, float]] = []
    for _ in range(_STRETCHES):
        ascent = maximize(likelihood, x, box, settings)
        x, path = ascent.point, path + ascent.path
        with suppress(ModelError), np.errstate(all="ignore"):
            highest, typical = np.transpose(each_part(likelihood, _highest_and_typical, x))
            if highest.max() > max(np.median(typical), 0) + _COLLAPSED:
                return None
        if not ascent.ran_out:
            break
    return replace(ascent, path=path)


def _highest_and_typical(likelihood: Likelihood, x: Vector) -> tuple[float, float]:
    rows = likelihood.pointwise(x)
    return rows.max(), np.quantile(rows, 0.4)


def _worst_half(x: Vector, likelihood: Likelihood) -> Likelihood:
    rows, weights = likelihood.pointwise(x), likelihood.weights
    shares = np.where(rows < np.median(rows), 1.0, 0.02)
    return likelihood.weighted(shares if weights is None else shares * weights)


def _score_sums(likelihood: Likelihood, x: Vector, which: Mask) -> Matrix:
    scores = np.abs(likelihood.scores(x)[:, which])
    return np.array([scores.sum(axis=0), (scores**2).sum(axis=0)])
