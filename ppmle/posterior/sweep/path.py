"""The posteriors along a family of priors, and the search for where a limit crosses the null."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import optimize

from ppmle.arrays import Vector
from ppmle.deadline import OutOfTime, unlimited
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.model.labels import owner_of
from ppmle.posterior.draws.diagnostics import sampler_doubts, summary_of_all
from ppmle.posterior.draws.reading import sample_dataset
from ppmle.posterior.impact.judge import Rows, interval_scores
from ppmle.posterior.impact.marginals import Column, Marginal
from ppmle.posterior.priors.baseline import Unavailable, own_baseline
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.priors.redeclared import refitted
from ppmle.posterior.quantities import parameter_draws, row_draws
from ppmle.posterior.sample import Request, Sampler
from ppmle.posterior.sampling.target import Target
from ppmle.posterior.verdict.figures import Located
from ppmle.problem.latent.interface import CannotDraw
from ppmle.progress import progress

COLUMNS = ["median", "post_lower", "post_upper", "p_above"]
_PRECISION = 2e-3  # Of a tipping point, as a share of the step between two values.
# Where a point costs more rows than this, each posterior gets only so many effective draws.
_COSTLY, _ESS_IF_COSTLY = 5000, 800
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


def replacing(fit: Fit, own: Priors, new: Mapping[Any, Any]) -> Priors:
    """The ``own`` priors with these in their place. They are of another fit if that is needed."""
    other, rest = refitted(fit, new)
    if other is fit:
        return own.replacing(new)
    if isinstance(baseline := own_baseline(other), Unavailable):
        raise ModelError(str(baseline))
    return Priors(baseline, {**own.declared.replaced, **rest})


class Path:
    """``replacement`` gives the priors that take the place of the ``own`` at each value.

    With ``own_scale`` nobody asked for it. It then works outward from that value, never runs NUTS,
    and keeps what it has if time runs out.
    """

    def __init__(
        self,
        chosen: Selection,
        sampler: Sampler,
        own: Priors,
        replacement: Callable[[float], Mapping[Any, Any]],
        null: float,
        ci_prob: float,
        own_scale: float | None = None,
    ) -> None:
        self.chosen, self.null, self.ci_prob, self.own_scale = chosen, null, ci_prob, own_scale
        self._sampler, self._own, self._replacement = sampler, own, replacement
        self._rows, self._weighted = Rows(chosen, sampler), set[float]()
        self.warnings: list[str] = []

    def _priors(self, value: float | None) -> Priors:
        try:
            if value is None:
                return self._own
            return replacing(self.chosen.fit, self._own, self._replacement(float(value)))
        except ModelError as error:
            raise ModelError(f"At {value:g}: {error}") from None

    def followed(
        self, grid: Vector, own: Located | None, show: bool
    ) -> tuple[Located, pd.DataFrame]:
        """The summary under the own priors, unless it is known, and those at the values."""
        scale, posteriors = self.own_scale, dict[float | None, Target | Marginal | None]()
        values = sorted(grid, key=lambda value: abs(np.log(value / scale))) if scale else list(grid)
        with progress("Sweeping the prior", grid.size, show=show) as advance:
            posteriors[None] = None if own else self._posterior(None)
            with suppress(*([OutOfTime] if scale else [])):
                for value in values:
                    posteriors[value] = self._posterior(value)
                    advance(f"{value:g}")
        reached = [value for value in grid if value in posteriors]
        # All are read from the same points, so that the curve is smooth.
        with unlimited():
            first, *rows = (self._summary(posteriors[value]) for value in [None, *reached])
        if not rows:
            raise OutOfTime("There was not time for the sweep.")
        return own or Located(*first[:3]), pd.DataFrame(
            rows, pd.Index(reached, name="value"), COLUMNS
        )

    def own_value(self, name: str) -> float:
        """One of the numbers in the model's own prior, if the family then gives that prior."""
        own = self.text(name)
        for value in dict.fromkeys(map(float, _NUMBER.findall(own))):
            # The user's function may refuse a number that is not what it takes.
            with suppress(ModelError, ValueError, ArithmeticError):
                if self.text(name, value) == own:
                    return value
        return np.nan

    def text(self, name: str, value: float | None = None) -> str:
        """The prior at this value, or else the model's own."""
        graph = self._own.problem.graph
        # A prior on a Deterministic is that of its parameter.
        if other_scale := owner_of(name, graph.deterministics):
            name = graph.free_names_in(other_scale)[0]
        return self._priors(value).declared.text(name)

    def _posterior(self, value: float | None) -> Target | Marginal | None:
        sampler, priors = self._sampler, self._priors(value)
        where = "Under the model's own priors" if value is None else f"At {value:g}"
        if priors.baseline is not self._own.baseline or priors.declared.restated:
            if self.own_scale:
                return None
            if priors.baseline is not self._own.baseline:
                sampler = Sampler(priors.problem.graph, priors.baseline, sampler.rng)
            tree = sampler.draw(priors, Request(is_for_comparison=True)).tree
            reason = tree["posterior"].attrs.get("fallback_reason")
            return self._of_draws(tree, where, reason)
        ess = _ESS_IF_COSTLY if sampler.pool.cost > _COSTLY else sampler.wanted_ess()
        try:
            sampler.cover(priors, ess)
            self._weighted |= set() if value is None else {value}
            return sampler.heaviest_copy(priors.target)
        except ModelError as error:
            if value is None:
                return None
            raise ModelError(f"{where}: {error}") from None
        except Unavailable as reason:
            if self.own_scale:
                return None
            why = str(reason).rstrip(".")
        return self._of_draws(sampler.by_nuts(priors, Request()), where, why)

    def _of_draws(self, tree: xr.DataTree, where: str, why_nuts: str | None) -> Marginal | None:
        fit, doubts = self.chosen.fit, []
        if why_nuts:
            self.warnings.append(f"{where} the draws are from NUTS, because {why_nuts}.")
            doubts = sampler_doubts(tree, summary_of_all(tree, fit.layout.names))
        self.warnings += [f"{where}: {doubt.message}" for doubt in doubts]
        if any(doubt.is_fatal for doubt in doubts):
            return None
        samples = sample_dataset(tree)
        rows = row_draws(self.chosen, samples, parameter_draws(fit, samples))
        return Column.of_draws(rows.ravel()).weighted()

    def _summary(self, posterior: Target | Marginal | None) -> list[float]:
        if isinstance(posterior, Target):
            try:
                [posterior] = self._rows.marginals(posterior)
            except CannotDraw as reason:
                raise ModelError(f"{self.chosen.labels[0]} cannot be followed: {reason}.") from None
        if posterior is None or not posterior.values.size:
            return [np.nan] * len(COLUMNS)
        above = np.nan if np.isnan(self.null) else posterior.above(self.null)
        return [*posterior.reported(interval_scores(self.ci_prob)), above]

    def tipping(self, table: pd.DataFrame) -> tuple[int | None, float]:
        """The first step over which a limit crosses the null, and where it does."""
        gaps, grid = table[COLUMNS[1:3]].to_numpy() - self.null, table.index.to_numpy()
        steps, limits = np.nonzero(np.sign(gaps[:-1]) * np.sign(gaps[1:]) < 0)
        if not steps.size:
            return None, np.nan
        k, points = int(steps[0]), []
        for limit in limits[steps == k]:
            known = dict(zip(grid[k : k + 2], gaps[k : k + 2, limit], strict=True))

            def gap(value: float, limit: int = limit, known: dict[float, float] = known) -> float:
                if value not in known and self._weighted.issuperset(known):
                    with suppress(OutOfTime):
                        found = self._summary(self._posterior(value))[1 + limit]
                        if np.isfinite(found):
                            return found - self.null
                # NUTS is too slow and too noisy for a search, so its limits are interpolated.
                return float(np.interp(value, *np.array(sorted(known.items())).T))

            ends = sorted(known)
            points.append(optimize.brentq(gap, *ends, xtol=_PRECISION * np.ptp(ends)))
        return k, float(min(points, key=lambda point: abs(point - grid[k])))
