"""Sets a posterior against the neutral one, row by row, and finds which prior did what."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
from scipy.special import ndtr

from ppmle.arguments import critical_z
from ppmle.arrays import Matrix, Vector
from ppmle.fitting.quantities.selection import Selection
from ppmle.optimize.box import Box
from ppmle.posterior.impact.conflict import GRID
from ppmle.posterior.impact.marginals import Column, Marginal
from ppmle.posterior.impact.roots import SignedRoots
from ppmle.posterior.impact.scales import Effect, NeutralScale, RootScale, Scale, effect_on
from ppmle.posterior.priors.factors import PriorFactor, Priors
from ppmle.posterior.priors.neutral import Neutral
from ppmle.posterior.priors.root_curve import extended
from ppmle.posterior.quantities import natural_at, rows_at
from ppmle.posterior.sample import Sampler
from ppmle.posterior.sampling.pool import MOST_COORDINATES
from ppmle.posterior.sampling.target import Target
from ppmle.problem.latent.interface import CannotDraw
from ppmle.progress import Advance

_ESS_OF_ONE_PRIOR = 700  # Enough to tell the priors apart, with errors of about 0.05.
_APPROXIMATING_DRAWS = 512


@dataclass(frozen=True, eq=False)
class Alone:
    """The posterior with one prior. If ``is_rough``, only a normal approximation of it is known."""

    factor: PriorFactor
    marginals: Sequence[Marginal | None] = ()
    effects: list[Effect] = field(default_factory=list)
    is_rough: bool = False


class Rows:
    """The chosen rows at a sampler's points, kept up with them as they grow."""

    def __init__(self, chosen: Selection, sampler: Sampler) -> None:
        self._chosen, self._sampler = chosen, sampler
        self._rows, self._columns = np.zeros((0, chosen.size)), list[Column]()

    def marginals(self, target: Target) -> list[Marginal]:
        """Each row's distribution under a target that the pool covers."""
        pool = self._sampler.pool
        if len(new := pool.points[len(self._rows) :]):
            self._rows = np.vstack([self._rows, self.at(new)])
            self._columns = [Column.of(values, pool.batches) for values in self._rows.T]
        weights = pool.weights(target).values
        return [column.weighted(weights) for column in self._columns]

    def at(self, points: Matrix) -> Matrix:
        return rows_at(self._chosen, self._sampler.pool.problem, points, self._sampler.rng)


class Judge:
    """The neutral side of a comparison, for one model and one copy of its maximum."""

    def __init__(
        self, chosen: Selection, sampler: Sampler, neutral: Neutral, roots: SignedRoots
    ) -> None:
        self.chosen, self.sampler, self.neutral, self.roots = chosen, sampler, neutral, roots
        self.rows = Rows(chosen, sampler)
        # Each row's neutral median and limits, kept so that all comparisons quote the same.
        self.summaries: dict[int, Vector] = {}

    @property
    def is_weighted(self) -> bool:
        """Whether the neutral posterior is known. Otherwise the signed root stands in for it."""
        return self.neutral.coverage.trouble is None

    def scales(self) -> list[Scale | None]:
        """They rest on the points that there are now, so every posterior must be covered first."""
        roots = [partial(self.roots.at, row) for row in range(self.chosen.size)]
        if not self.is_weighted:
            return [self._root_scale(row, root) for row, root in enumerate(roots)]
        found = zip(
            self.rows.marginals(self.neutral.target), roots, self._rests_on_kept, strict=True
        )
        return [
            RootScale(root) if is_tainted else NeutralScale(m, root) if m.is_usable else None
            for m, root, is_tainted in found
        ]

    @cached_property
    def _rests_on_kept(self) -> list[bool]:
        """The rows that the data determine, though on a curved ridge where priors were kept."""
        solution = self.neutral.lifted.solution
        is_curved = bool(self.neutral.kept) and not (solution.has_level_line or solution.runs_away)
        return [is_curved and not e.is_parameter and e.se > 0 for e in self.chosen.elements]

    def _root_scale(self, row: int, root: Callable[[float], float]) -> Scale | None:
        element, space = self.chosen.elements[row], self.neutral.lifted.problem.space
        if self.neutral.coverage.endless.any():
            return None
        if element.is_parameter:
            place = self.chosen.fit.layout.slices[element.name].start + element.positions[0]
            j = int(space.coordinate_of[self.neutral.lifted.positions[place]])
            if curve := self.neutral.curves.get(j):
                return RootScale(root, curve.ends)
            if j >= 0 and self.neutral.lifted.solution.se[j] > 0:
                return RootScale(root)
        return RootScale(root) if element.se > 0 else None

    def cover_alone(
        self, priors: Priors, factors: Sequence[PriorFactor], advance: Advance
    ) -> list[tuple[Target, bool]]:
        """The posterior with each prior alone, and whether the pool now covers it."""
        found = []
        for factor in factors:
            target = self.neutral.alone(priors, factor)
            is_covered = (
                self.is_weighted and not self.sampler.pool.cover(target, _ESS_OF_ONE_PRIOR).trouble
            )
            found.append((target, is_covered))
            advance(factor.label)
        return found

    def alone(
        self, factor: PriorFactor, target: Target, is_covered: bool, scales: Sequence[Scale | None]
    ) -> Alone:
        if is_covered:
            marginals = self.rows.marginals(target)
            pairs = zip(marginals, scales, strict=True)
            return Alone(factor, marginals, [effect_on(m, s) if s else Effect() for m, s in pairs])
        rows, neutral = self._approximated(target), self._approximate_neutral
        if rows is None or neutral is None:
            return Alone(factor, effects=[Effect()] * self.chosen.size, is_rough=True)
        with np.errstate(all="ignore"):
            (low, middle, high), (a, b, c) = (
                np.quantile(x, ndtr([-1, 0, 1]), axis=0) for x in (rows, neutral)
            )
            effects = map(Effect, 2 * (middle - b) / (c - a), (high - low) / (c - a))
            return Alone(factor, effects=list(effects), is_rough=True)

    @cached_property
    def _approximate_neutral(self) -> Matrix | None:
        return self._approximated(self.neutral.target)

    def _approximated(self, target: Target) -> Matrix | None:
        """The rows at draws from the shape of the target's mode."""
        if target.box.lower.size > MOST_COORDINATES:
            return None
        with suppress(CannotDraw):
            for mode in self.sampler.pool.density(target).modes(target.starts[:1]):
                u = mode.proposal.draw(_APPROXIMATING_DRAWS, np.random.default_rng(0))
                return self.rows.at(target.box.constrain(u))
        return None

    def neutral_quantiles(self) -> Callable[[int], Vector | None]:
        """For a parameter's place in the space, its values at the normal scores of ``GRID``."""
        lifted, pool = self.neutral.lifted, self.sampler.pool
        space, solution = lifted.problem.space, lifted.solution
        natural = cache(lambda: natural_at(space, pool.points))
        weights = cache(lambda: pool.weights(self.neutral.target).values)
        is_open = np.isnan(
            space.natural(np.where(np.isnan(solution.limit), np.nan, solution.point))
        )

        @np.errstate(all="ignore")
        def quantiles(k: int) -> Vector | None:
            if is_open[k] or self.neutral.coverage.endless.any():
                return None
            j, box = int(space.coordinate_of[k]), lifted.problem.box
            ends = (box.lower, box.upper) if j >= 0 else space.limits
            own = Box(*(end[[j if j >= 0 else k]] for end in ends))
            if self.is_weighted:
                marginal = Column.of(natural()[:, k], pool.batches).weighted(weights())
                if not marginal.is_usable:
                    return None
                low, high = marginal.known_scores
                scores = np.unique([low, *np.arange(np.ceil(low + 0.5), high - 0.5, 0.5), high])
                values = marginal.value_at(scores)
                own = Box.unbounded(1) if marginal.is_whole else own
                u = own.unconstrain(values[:, None])[:, 0]
            elif curve := self.neutral.curves.get(j):
                scores = np.array([RootScale(float, curve.ends).score(z) for z in curve.z])
                is_rising = np.isfinite(scores) & (
                    np.diff(np.fmax.accumulate(scores), prepend=-np.inf) > 0
                )
                scores, u = scores[is_rising], curve.u[is_rising]
            elif j >= 0 and solution.se[j] > 0 and not own.bounded[0]:
                scores, u = GRID, solution.point[j] + solution.se[j] * GRID
            else:
                return None
            is_usable = scores.size > 1 and np.isfinite(u).all()
            return own.constrain(extended(GRID, scores, u)[:, None])[:, 0] if is_usable else None

        return quantiles


def interval_scores(ci_prob: float) -> Vector:
    """The normal scores of a median, and of the two limits of its interval."""
    return critical_z(ci_prob) * np.array([0.0, -1.0, 1.0])
