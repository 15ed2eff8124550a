"""Puts a comparison together, from what all the posteriors of one fit share."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.arguments import generator
from ppmle.arrays import Array, Vector
from ppmle.findings import unused_labels
from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.significance import NullValues
from ppmle.inference.intervals.kinds import IntervalKind
from ppmle.model.layout import Layout
from ppmle.posterior.analysis import Analysis, PosteriorDraws, analyse
from ppmle.posterior.draws import reading
from ppmle.posterior.draws.diagnostics import Doubt, posterior_summary, sampler_doubts
from ppmle.posterior.draws.written import with_restated
from ppmle.posterior.impact.conclusions import null_values
from ppmle.posterior.impact.judge import Judge
from ppmle.posterior.impact.judgement import Judgement, Posterior, judged, unjudged
from ppmle.posterior.impact.roots import SignedRoots
from ppmle.posterior.intervals import Intervals, likelihood_intervals
from ppmle.posterior.priors.baseline import Baseline, Unavailable, other_baseline, own_baseline
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.priors.neutral import Neutral
from ppmle.posterior.quantities import parameter_draws, row_draws
from ppmle.posterior.result import Comparison
from ppmle.posterior.sample import Drawn, Request, Sampler, by_nuts
from ppmle.posterior.sampling.target import Target
from ppmle.posterior.tables import group_table, main_table
from ppmle.posterior.vectors import shrunk_vectors
from ppmle.posterior.verdict.ranking import ranking
from ppmle.posterior.verdict.sentences import changes, verdict
from ppmle.problem.latent.interface import CannotDraw

_MAP_NOTE = "map is the mode of the {} on the natural scale, with no Jacobian."
_FROM_THE_MLE = ["shift", "shift_mcse", "sd_ratio", "overlap"]  # Meaningless under other labels.


class Choice(NamedTuple):
    """One choice of priors: its draws, its model and what it replaces there, each if given."""

    tree: xr.DataTree | None
    model: pm.Model | None
    priors: Mapping[Any, Any] | None


@dataclass(frozen=True, eq=False)
class LikelihoodSide:
    """The intervals, the points and the neutral posterior, which serve any number of posteriors."""

    chosen: Selection
    null: NullValues
    ci_prob: float
    kind: IntervalKind | None
    request: Request
    seed: int
    _judges: dict[tuple[Sampler, int], Judge] = field(default_factory=dict)

    @cached_property
    def _intervals(self) -> Intervals:
        return likelihood_intervals(self.chosen, self.ci_prob, self.kind, self.request.progressbar)

    @cached_property
    def _own(self) -> Sampler:
        fit = self.chosen.fit
        graph = fit.require_model("A comparison")[0].graph if fit.has_model else None
        return Sampler(graph, own_baseline(fit), generator(self.seed))

    @cached_property
    def _lifted(self) -> Baseline | None:
        with suppress(Unavailable):
            return self._own.baseline.lifted()
        return None

    @cached_property
    def _nulls(self) -> Vector:
        return null_values(self.chosen, self.null, self._lifted)

    def compare(self, choice: Choice) -> Comparison:
        _ = self._nulls  # A wrong one is refused before any long work.
        sampler = self._sampler_of(choice.model)
        priors = sampler.priors(choice.priors, choice.tree)
        if choice.tree is not None:
            return self._compared(choice, sampler, priors, Drawn(choice.tree))
        if choice.model is None:
            self.chosen.fit.require_model("Sampling")
        if sampler.graph is None:
            options = {"random_seed": self.seed, "progressbar": self.request.progressbar}
            drawn = Drawn(by_nuts(choice.model, options | dict(self.request.nuts or {})))
        else:
            drawn = sampler.draw(priors, self.request)
        if isinstance(priors, Priors) and priors.hyperparameters:
            priors = sampler.priors(choice.priors, drawn.tree)
        return self._compared(choice, sampler, priors, drawn)

    def _sampler_of(self, model: pm.Model | None) -> Sampler:
        own = self._own
        if model is None or (own.graph and model is own.graph.written):
            return own
        try:
            baseline = other_baseline(self.chosen.fit, own.baseline, model)
        except Unavailable as reason:
            return Sampler(None, reason, own.rng)
        return Sampler(baseline.problem.graph, baseline, own.rng)

    def _compared(
        self, choice: Choice, sampler: Sampler, priors: Priors | Unavailable, drawn: Drawn
    ) -> Comparison:
        chosen, fit, ci_prob, tree = self.chosen, self.chosen.fit, self.ci_prob, drawn.tree
        notes = reading.require_same_data(fit, tree)
        samples = reading.sample_dataset(tree)
        if sampler.graph:
            samples = with_restated(sampler.graph, samples, generator(self.seed))
        parameters = parameter_draws(fit, samples)
        rows, is_sampled = row_draws(chosen, samples, parameters), choice.tree is None
        is_named = is_sampled or choice.model is not None or choice.priors is not None
        if not is_named and (others := samples.attrs.get("replaced_priors")):
            priors = Unavailable(f"The draws are under {others}, and came without those priors.")
        given = PosteriorDraws(tree, parameters, rows, priors, is_named, is_sampled)
        found = analyse(chosen, sampler, given, ci_prob)
        groups = group_table(fit, samples, ci_prob)
        doubts = [*found.doubts, *self._intervals.doubts]
        if drawn.target is None:
            sampled = pd.DataFrame(posterior_summary(parameters, ci_prob), fit.layout.labels)
            doubts = [*sampler_doubts(tree, pd.concat([sampled, groups])), *doubts]
        judgement = self._judged(sampler, given, found, drawn.target, doubts)
        table = main_table(
            chosen, rows, self._intervals.limits, found.mode, judgement.table, ci_prob
        )
        is_switched = chosen.values(found.is_switched, lambda _: bool(found.is_switched.any()))
        table.loc[is_switched, _FROM_THE_MLE] = np.nan
        notes += _sampling_notes(samples, is_sampled)
        if table["map"].notna().any():
            notes.append(_MAP_NOTE.format("marginal posterior" if fit.latent else "posterior"))
        is_sound, known = not any(doubt.is_fatal for doubt in doubts), found.priors
        comparison = Comparison(
            fit=fit,
            verdict="",
            table=table,
            draws=self._labelled(parameters, rows),
            idata=tree,
            ci_prob=ci_prob,
            ci_kind=self._intervals.kind.name,
            model=known.problem.graph.written if known else choice.model,
            warnings=tuple(doubt.message for doubt in doubts),
            notes=(*judgement.notes, *notes, *self._intervals.notes, *found.notes),
            worth=found.worth,
            changes=(),
            joint=found.joint,
            conflict=found.conflict,
            groups=groups,
            random_seed=self.seed if is_sampled else None,
            priors=known,
            prior_texts=_prior_texts(known, judgement) if known else {},
            conflicts=tuple(judgement.conflicts),
            vectors=_vectors(fit, sampler, known, samples, ci_prob)
            if is_sound and not found.copy
            else {},
            ranking=ranking(chosen, judgement, self._lifted, self.null),
            chosen=chosen,
            sampler=sampler,
            **judgement.frames,
        )
        comparison = replace(comparison, changes=changes(comparison, judgement))
        return replace(comparison, verdict=verdict(comparison, judgement, doubts))

    def _judged(
        self,
        sampler: Sampler,
        given: PosteriorDraws,
        found: Analysis,
        target: Target | None,
        doubts: list[Doubt],
    ) -> Judgement:
        rows, parameters = (x.reshape(-1, x.shape[-1]) for x in (given.rows, given.parameters))
        try:
            if any(doubt.is_fatal for doubt in doubts):
                raise Unavailable("The draws cannot be trusted.")
            judge = self._judge(sampler, found.copy)
            target = target or _under_same_integral(judge, found)
            posterior = Posterior(rows, parameters, found.kept, found.priors, target)
            return judged(judge, posterior, self._nulls, self.ci_prob, self.request.progressbar)
        except Unavailable as reason:
            return unjudged(self.chosen, rows, self._nulls, str(reason))
        except CannotDraw as reason:
            return unjudged(self.chosen, rows, self._nulls, f"Under neutral priors, {reason}.")

    def _judge(self, sampler: Sampler, copy: int) -> Judge:
        if (sampler, copy) not in self._judges:
            pool = sampler.pool
            neutral = Neutral(sampler.baseline, copy, pool, sampler.wanted_ess())
            # The rows are functions of the fit's own coordinates.
            lifted = neutral.lifted if sampler is self._own else None if copy else self._lifted
            roots = SignedRoots(self.chosen, lifted, pool.cost)
            self._judges[sampler, copy] = Judge(self.chosen, sampler, neutral, roots)
        return self._judges[sampler, copy]

    def _labelled(self, parameters: Array, rows: Array) -> xr.Dataset:
        parts = [self.chosen.fit.layout.dataset(parameters, reading.SAMPLE_DIMS)] + [
            Layout((quantity.field,)).dataset(drawn, reading.SAMPLE_DIMS)
            for quantity, drawn in self.chosen.split(rows)
            if not quantity.is_parameter
        ]
        numbers = dict(zip(reading.SAMPLE_DIMS, map(np.arange, rows.shape[:2]), strict=True))
        return xr.merge(parts, join="outer", compat="no_conflicts").assign_coords(numbers)


def _under_same_integral(judge: Judge, found: Analysis) -> Target | None:
    """Where the integral over the latents errs, exact draws would differ for that reason alone.

    The posterior is then weighted as the neutral one is. Raises ``Unavailable`` if it cannot be.
    """
    if not (error := judge.neutral.integral_error):
        return None
    pool, reason = (
        judge.sampler.pool,
        (f"The integral over the random effects errs by {error:.2g} in log-likelihood"),
    )
    if found.priors and judge.is_weighted and not found.priors.hyperparameters:
        target = found.priors.target.times(*judge.sampler.baseline.copies.cell(found.copy))
        if not pool.cover(target, judge.sampler.wanted_ess()).trouble:
            found.notes.append(
                f"{reason}, so the priors are judged under that integral, not by the draws."
            )
            return target
    raise Unavailable(f"{reason}, which would pass for their doing.")


def _sampling_notes(samples: xr.Dataset, is_sampled: bool) -> list[str]:
    attrs = samples.attrs
    if is_sampled and "fallback_reason" in attrs:
        return [f"The draws are from NUTS, because {attrs['fallback_reason']}."]
    if is_sampled and "effective_draws" in attrs:
        return ["The draws are from importance sampling."]
    is_single = samples.sizes["chain"] == 1
    return ["There is one chain, so R-hat can only compare its two halves."] if is_single else []


def _prior_texts(priors: Priors, judgement: Judgement) -> dict[str, str]:
    whole = {factor.label: factor for factor in priors.factors(most=0)}
    return {label: priors.text(factor) for label, factor in (whole | judgement.factors).items()}


def _vectors(
    fit: Fit, sampler: Sampler, priors: Priors | None, samples: xr.Dataset, ci_prob: float
) -> dict[str, Any]:
    with suppress(Unavailable):
        baseline, declared = sampler.baseline, priors.declared if priors else None
        problem, unused = baseline.problem, unused_labels(fit.findings)
        return shrunk_vectors(problem, baseline.solution, samples, ci_prob, declared, unused)
    return {}
