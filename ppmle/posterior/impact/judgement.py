"""The figures of a comparison that no monotone transformation changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.fitting.quantities.selection import Selection
from ppmle.posterior.draws.diagnostics import critical_multiple
from ppmle.posterior.impact.conclusions import clear_side, side
from ppmle.posterior.impact.conflict import from_effect, surprise
from ppmle.posterior.impact.judge import Alone, Judge, interval_scores
from ppmle.posterior.impact.marginals import Column, Marginal
from ppmle.posterior.impact.scales import (
    NONE,
    SOME,
    STRONG,
    UNKNOWN,
    Effect,
    NeutralScale,
    Scale,
    effect_on,
)
from ppmle.posterior.priors.factors import PriorFactor, Priors
from ppmle.posterior.sampling.target import Target
from ppmle.progress import progress
from ppmle.text.wording import listing

MOST_FACTORS = 30  # With more priors than this, those of the longest vectors count as one each.
_LEAST_SHARE = 0.15  # No prior is named that alone does less than this share of what all do.
_FAR_OUT = 20.0  # Stands in for the size of a shift that is only known to be large.
_TIED = 1e-6  # Figures that differ by a smaller share are equal but for rounding.
ATTRIBUTION = ("attribution", "attribution_width", "refits", "refits_lower", "refits_upper")


@dataclass(frozen=True, eq=False)
class Posterior:
    """What is judged. ``target`` is known if the pool's weights can stand in for the draws.

    ``rows`` and ``parameters`` have a row for each draw, and ``kept`` marks those in one copy.
    """

    rows: Matrix
    parameters: Matrix
    kept: Mask
    priors: Priors | None
    target: Target | None


@dataclass(eq=False)
class Judgement:
    """It starts out knowing only the posterior. ``unknown`` says why, if it stays so."""

    table: pd.DataFrame
    unknown: str = ""
    # For each row, the sides of its null that the neutral and the actual interval are clearly on.
    sides: dict[int, tuple[int, int]] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    factors: dict[str, PriorFactor] = field(default_factory=dict)
    # How large each row's effect is, in units of what has some impact.
    sizes: Vector = field(default_factory=lambda: np.zeros(0))
    is_on_roots: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def changed(self) -> list[int]:
        return [row for row, (before, after) in self.sides.items() if before != after]


def unjudged(chosen: Selection, rows: Matrix, nulls: Vector, reason: str) -> Judgement:
    with np.errstate(invalid="ignore"):
        above = np.where(np.isnan(nulls), np.nan, (rows > nulls).mean(axis=0))
        columns = {
            "median": np.median(rows, axis=0),
            **dict.fromkeys(["distance", "prior_shift", "prior_width"], np.nan),
            "impact": UNKNOWN,
            "main_prior": "",
            "in_conflict": False,
            "null": nulls,
            "p_above": above,
            **dict.fromkeys(["neutral_median", "neutral_lower", "neutral_upper"], np.nan),
        }
    frames = dict.fromkeys(ATTRIBUTION, pd.DataFrame())
    return Judgement(
        pd.DataFrame(columns, chosen.labels), reason, frames=frames, sizes=np.zeros(chosen.size)
    )


def judged(judge: Judge, given: Posterior, nulls: Vector, ci_prob: float, show: bool) -> Judgement:
    chosen, priors, scores = judge.chosen, given.priors, interval_scores(ci_prob)
    found = unjudged(chosen, given.rows, nulls, "")
    factors = priors.factors(MOST_FACTORS) if priors else []
    with progress("Trying each prior alone", len(factors), show=show) as advance:
        covered = judge.cover_alone(priors, factors, advance) if priors else []
    scales, table = judge.scales(), found.table
    if given.target:
        marginals = judge.rows.marginals(given.target)
        summaries = np.array([_summary(marginal, scores) for marginal in marginals])
        table[["median", "post_lower", "post_upper"]] = summaries
        table["p_above"] = [_above(m, null) for m, null in zip(marginals, nulls, strict=True)]
    else:
        marginals = [
            Column.of_draws(values).weighted(given.kept.astype(float)) for values in given.rows.T
        ]
    is_open = _is_open(judge)
    scales = [None if open_ else scale for scale, open_ in zip(scales, is_open, strict=True)]
    effects = [effect_on(m, s) if s else Effect() for m, s in zip(marginals, scales, strict=True)]
    shifts, widths = np.transpose(effects)[:2]
    table["prior_shift"], table["prior_width"] = np.where(np.isinf(shifts), np.nan, shifts), widths
    middles = (_summary(marginal, scores)[0] for marginal in marginals)
    table["distance"] = [judge.roots.at(row, float(value)) for row, value in enumerate(middles)]
    _conclude(found, judge, marginals, scales, scores)
    multiple = critical_multiple(chosen.size)
    is_constant = np.ptp(given.rows, axis=0) == 0
    impacts = np.array([effect.impact(multiple) for effect in effects], dtype=object)
    impacts[[row for row in found.changed if impacts[row] != STRONG]] = SOME
    table["impact"] = np.select([is_constant, is_open], [NONE, STRONG], impacts)
    found.sizes = np.array([np.abs(_bounded(effect)).max() for effect in effects])
    if priors:
        alone = [judge.alone(f, *pair, scales) for f, pair in zip(factors, covered, strict=True)]
        if len(alone) == 1:
            alone = [Alone(factors[0], marginals, effects)]
        _attribute(found, alone, effects, is_open, scores)
        _find_conflicts(found, judge, given, priors, alone)
    _explain(found, judge)
    return found


def _summary(marginal: Marginal | None, scores: Vector) -> Vector:
    is_known = marginal is not None and marginal.values.size
    return marginal.reported(scores) if marginal and is_known else np.full(3, np.nan)


def _above(marginal: Marginal, null: float) -> float:
    return marginal.above(null) if marginal.values.size and not np.isnan(null) else np.nan


def _is_open(judge: Judge) -> Mask:
    """The rows that the data do not determine."""
    chosen = judge.chosen
    return np.isnan(chosen.mle) & ~chosen.is_random & bool(judge.neutral.kept)


def _conclude(
    found: Judgement,
    judge: Judge,
    marginals: Sequence[Marginal],
    scales: Sequence[Scale | None],
    scores: Vector,
) -> None:
    nulls, neutral, close = found.table["null"].to_numpy(), np.full((len(scales), 3), np.nan), []
    z, multiple = scores[-1], critical_multiple(int(np.isfinite(nulls).sum()))
    for row, (marginal, scale, null) in enumerate(zip(marginals, scales, nulls, strict=True)):
        if isinstance(scale, NeutralScale):
            neutral[row] = judge.summaries.setdefault(row, _summary(scale.marginal, scores))
        if scale is None or np.isnan(null) or not marginal.is_usable:
            continue
        if isinstance(scale, NeutralScale):
            before = clear_side(scale.marginal, null, z, multiple)
            rough = side(neutral[row, 1:], null)
        else:
            before = rough = side(-scale.score(null) + scores[1:], 0)
        if before is not None and (after := clear_side(marginal, null, z, multiple)) is not None:
            found.sides[row] = before, after
        elif rough not in (None, side(marginal.reported(scores[1:]), null)):
            close.append(judge.chosen.labels[row])
    found.table[["neutral_median", "neutral_lower", "neutral_upper"]] = neutral
    if close:
        found.notes.append(
            f"For {listing(close)}, the priors may change the conclusion, but a limit is within "
            "Monte Carlo error of the null value."
        )


def _bounded(effect: Effect) -> Vector:
    return np.nan_to_num(effect.sizes, posinf=_FAR_OUT, neginf=-_FAR_OUT)


def _attribute(
    found: Judgement, alone: list[Alone], effects: list[Effect], is_open: Mask, scores: Vector
) -> None:
    table, labels = found.table, [each.factor.label for each in alone]
    found.factors = {each.factor.label: each.factor for each in alone}
    figures = np.full((len(ATTRIBUTION), len(effects), len(alone)), np.nan)
    for k, each in enumerate(alone):
        if not each.is_rough:
            figures[:2, :, k] = np.transpose(each.effects)[:2]
            figures[2:, :, k] = np.transpose([_summary(m, scores) for m in each.marginals])
    figures[np.isinf(figures)] = np.nan
    frames = (pd.DataFrame(values, table.index, labels) for values in figures)
    found.frames = dict(zip(ATTRIBUTION, frames, strict=True))
    main = []
    for row, (label, impact) in enumerate(table["impact"].items()):
        whole = _bounded(effects[row])
        if is_open[row]:
            main.append(
                next((name for name in (label, str(label).split("[")[0]) if name in labels), "")
            )
        elif impact in (SOME, STRONG) and whole.any():
            shares = np.array([_bounded(each.effects[row]) @ whole for each in alone]) / (
                whole @ whole
            )
            best = int(np.isclose(shares, shares.max(), _TIED, 0).argmax())
            main.append(labels[best] if shares[best] > _LEAST_SHARE else "")
        else:
            main.append("")
    table["main_prior"] = main
    if rough := [each.factor.label for each in alone if each.is_rough]:
        found.notes.append(
            f"With only the prior on {listing(rough)}, the posterior could not be weighted. Its "
            "part in main_prior is judged by a normal approximation, and its attribution is NaN."
        )


def _find_conflicts(
    found: Judgement, judge: Judge, given: Posterior, priors: Priors, alone: list[Alone]
) -> None:
    labels, table = judge.chosen.fit.layout.labels, found.table
    tails = surprise(priors, judge.neutral_quantiles())
    places = np.flatnonzero(tails.is_conflict)
    found.conflicts = [labels[k] for k in places]
    # A row is in conflict if it is such a parameter, or a monotone function of one.
    some = slice(None, None, max(len(given.rows) // 200, 1))
    is_conflict = np.zeros(len(table), dtype=bool)
    for k in places:
        steps = np.diff(given.rows[some][np.argsort(given.parameters[some, k])], axis=0)
        is_conflict |= ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)) & steps.any(axis=0)
    for each in alone:
        if not (each.factor.is_declared or each.is_rough):
            p = np.array([from_effect(*effect[:2]) for effect in each.effects])
            if (is_surprising := p < tails.level / max(np.isfinite(p).sum(), 1)).any():
                found.conflicts.append(each.factor.label)
                is_conflict |= is_surprising
    table["in_conflict"] = is_conflict


def _explain(found: Judgement, judge: Judge) -> None:
    coverage = judge.neutral.coverage
    if coverage.endless.any():
        found.unknown = (
            "With neutral priors the posterior is improper, so there is nothing to compare with."
        )
    elif coverage.trouble:
        found.is_on_roots = True
        found.notes.append(
            f"The neutral posterior could not be weighted, because {coverage.trouble}. The signed "
            "root of the likelihood stands in for it, so any skew or bias of the likelihood counts "
            "towards prior_shift."
        )
    if judge.roots.ran_out:
        found.notes.append("The model is large, so some signed roots were not sought, and are NaN.")
    if len(far := found.table.index[found.table["prior_shift"].isna() & (found.sizes > 0)]):
        found.notes.append(
            f"For {listing(far)}, the posterior lies too far into the neutral one's tail for its "
            "shift to be measured."
        )
