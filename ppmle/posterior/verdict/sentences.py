"""The verdict on one posterior. It opens with the answer, and the figures follow."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppmle.model.labels import owner_of
from ppmle.model.priors.wording import Writer
from ppmle.posterior.draws.diagnostics import Doubt
from ppmle.posterior.impact.judgement import Judgement
from ppmle.posterior.impact.scales import NONE, SOME, SOME_SHIFT, SOME_WIDTH, STRONG, UNKNOWN
from ppmle.posterior.priors.baseline import unsampled_options
from ppmle.posterior.result import Change, Comparison
from ppmle.posterior.vectors import VectorShrinkage
from ppmle.posterior.verdict.figures import (
    Located,
    conclusion_words,
    side_words,
    with_priors,
    without_priors,
)
from ppmle.text.numbers import percent
from ppmle.text.wording import counted, listing

WITHHELD = "No verdict: the draws cannot be trusted, as the warnings say."
# A prior with a smaller share of the posterior's precision gets no sentence.
_WORTH_MENTIONING = 0.2
_HALF = (0.42, 0.58)  # A ratio in this range is called a half.
_MOST_VECTORS = 2
_SLIGHT = 1.7  # In units of what has some impact: an effect below this is called a little.


def verdict(found: Comparison, judgement: Judgement, doubts: Sequence[Doubt]) -> str:
    if any(doubt.is_fatal for doubt in doubts):
        return WITHHELD
    impacts = found.table["impact"].to_numpy()
    affected = [k for k in found.ranking if impacts[k] in (SOME, STRONG)]
    if affected:
        answer = _mattered(found, judgement, affected)
    elif found.impact == NONE:
        answer = _did_not_matter(found)
    else:
        answer = [_unknown(found, judgement)]
    sentences = [
        *answer,
        "" if affected else _infinite(found.table.iloc[np.isinf(found.table["mle"]).argmax()]),
        *(vector.message for vector in _vectors(found, affected) if vector.message not in answer),
        _conflicts(found),
        "This goes by the likelihood's own shape, and is only approximate."
        if judgement.is_on_roots
        else "",
        _assumptions(found),
        _ignored_options(found),
        "Read this with caution: see the warnings." if doubts else "",
    ]
    return " ".join(filter(None, sentences))


def changes(found: Comparison, judgement: Judgement) -> tuple[Change, ...]:
    """In the order of the verdict."""
    listed = []
    for k in (k for k in found.ranking if k in judgement.changed):
        row, (before, after) = found.table.iloc[k], judgement.sides[k]
        message = f"{_movement(row, str(row.name))}: {_conclusions(row, before, after)}."
        listed.append(Change("sign" if before and after else "interval", str(row.name), message))
    return tuple(listed)


def _movement(row: pd.Series, name: str) -> str:
    (before, source), after = without_priors(row), with_priors(row)
    return f"The priors take {name} from {before.text()} {source} to {after.text()}"


def _conclusions(row: pd.Series, before: int, after: int) -> str:
    first, second = (conclusion_words(where, row["null"]) for where in (before, after))
    return f"without the priors it {first}, and with them it {second}"


def _mattered(found: Comparison, judgement: Judgement, affected: list[int]) -> list[str]:
    table, labels = found.table, found.table.index
    is_open = (
        table["mle"].isna().to_numpy()
        & table["prior_shift"].isna().to_numpy()
        & ~found.chosen.is_random
    )
    measured, open_ = ([k for k in affected if is_open[k] == which] for which in (False, True))
    is_slight = (
        judgement.sizes[affected].max() < _SLIGHT and found.impact == SOME and not judgement.changed
    )
    sentences = ["Your priors mattered a little." if is_slight else "Your priors mattered."]
    if measured:
        lead = measured[0]
        if vector := found.vectors.get(found.chosen.elements[lead].name):
            sentences.append(vector.message)
        sentences += [_infinite(table.iloc[lead]), _lead(found, judgement, lead)]
        sentences += [
            _conclusion(table.iloc[lead], judgement.sides.get(lead)),
            _worth(found, judgement, lead),
        ]
        changed = [k for k in measured[1:] if k in judgement.changed]
        if changed:
            also = "also " if lead in judgement.changed else ""
            sentences.append(
                f"The priors {also}change the conclusion about {_named(found, changed)}."
            )
        if others := [k for k in measured[1:] if k not in changed]:
            sentences.append(
                f"{'They' if changed else 'The priors'} also affect {_named(found, others)}."
            )
    if open_:
        sentences.append(
            f"The data alone do not determine {listing(labels[open_], 4)}, so the answer there "
            "rests on the priors."
        )
    for impact, ending in (
        (NONE, "The priors make little difference to {}."),
        (UNKNOWN, "What the priors do to {} is not known."),
    ):
        if rest := [k for k in found.ranking if table["impact"].iloc[k] == impact]:
            sentences.append(ending.format(_named(found, rest)))
    return sentences


def _named(found: Comparison, rows: Sequence[int]) -> str:
    """Many elements of one variable are counted, and not listed."""
    elements, by_name = found.chosen.elements, dict[str, list[str]]()
    for k in rows:
        by_name.setdefault(elements[k].name, []).append(elements[k].label)
    sizes, words = {quantity.name: quantity.size for quantity in found.chosen}, []
    for name, labels in by_name.items():
        if len(labels) < 4:
            words += labels
        else:
            words.append(
                f"all of {name}"
                if len(labels) == sizes[name]
                else f"{len(labels)} elements of {name}"
            )
    # Last, so that "4 elements of b" cannot be read as covering the next name too.
    return listing(sorted(words, key=lambda word: word not in found.table.index), 5)


def _cause(found: Comparison, judgement: Judgement, label: str) -> str:
    """A prior as the subject of a sentence, with the commas around what it is."""
    is_term = label in judgement.factors and not judgement.factors[label].is_declared
    if is_term:
        return f"the term {label}"
    text = found.prior_texts.get(label) or found.prior_texts.get(
        owner_of(label, found.prior_texts) or ""
    )
    return f"the prior on {label}, {text}," if text else f"the prior on {label}"


def _lead(found: Comparison, judgement: Judgement, k: int) -> str:
    row = found.table.iloc[k]
    name, main = str(row.name), row["main_prior"]
    (before, source), after = without_priors(row), with_priors(row)
    length = np.fmin(before.length, after.length)
    subject = _cause(found, judgement, main) if main else "the priors together"
    action = _action(row, before, after, "it" if main == name else name, is_plural=not main)
    level = percent(found.ci_prob)
    return (
        f"{subject[0].upper()}{subject[1:]} {action}: from {before.text(length)} {source} to "
        f"{after.text(length)}, with {level} intervals."
    )


def _action(row: pd.Series, before: Located, after: Located, name: str, is_plural: bool) -> str:
    """What was done to the centre, or to the width if that is more, in the numbers that follow."""
    s, null = "" if is_plural else "s", row["null"]
    shift, width = abs(row["prior_shift"]) / SOME_SHIFT, row["prior_width"]
    spread = abs(np.log(width)) / np.log(SOME_WIDTH)
    interval = "its interval" if name == "it" else f"the interval of {name}"
    is_shorter = after.length < before.length
    resizes = f"narrow{s}" if is_shorter else f"widen{s}"
    is_resized = spread >= 1 and is_shorter == (width < 1)
    if is_resized and shift < 1:
        return f"{resizes} {interval}"
    with np.errstate(all="ignore"):
        ratio = np.divide(after.centre - null, before.centre - null)
    if null == 0 and _HALF[0] < ratio < _HALF[1]:
        verb = f"halve{s}"
    elif ratio < 0 and before.side(null):
        verb = f"reverse{s}"
    elif null == 0 and 0 < ratio < 1:
        verb = f"shrink{s}"
    else:
        verb = f"raise{s}" if after.centre > before.centre else f"lower{s}"
    return f"{verb} {name}" + (
        f" and {resizes} its interval" if is_resized and spread > shift else ""
    )


def _infinite(row: pd.Series) -> str:
    if not np.isinf(row["mle"]):
        return ""
    limit, word = (row["mle_lower"], "above") if row["mle"] > 0 else (row["mle_upper"], "below")
    known = f": the data say only that it is {word} {limit:.3g}" if np.isfinite(limit) else ""
    return f"{row.name} has no finite MLE{known}."


def _conclusion(row: pd.Series, sides: tuple[int, int] | None) -> str:
    if np.isnan(null := row["null"]):
        return ""
    if sides is None:
        return f"Whether its interval excludes {null:g} is too close to call."
    before, after = sides
    if before != after:
        return f"That changes the conclusion: {_conclusions(row, before, after)}."
    return (
        f"It is {side_words(before, null)} either way."
        if before
        else f"Its interval includes {null:g} either way."
    )


def _worth(found: Comparison, judgement: Judgement, k: int) -> str:
    main = found.table["main_prior"].iloc[k]
    if found.worth.empty or not len(rows := found.worth[found.worth.index == main]):
        return ""
    row, factor = rows.iloc[0], judgement.factors[main]
    # More rows would say little of a variance between groups, so no count of them compares.
    if found.priors and factor.term.name in [v.name for v in found.priors.problem.variances]:
        return ""
    if not (row["share"] > _WORTH_MENTIONING and 1 <= row["observations"] < np.inf):
        return ""
    noun = "prior" if factor.is_declared else "term"
    count = float(f"{row['observations']:.2g}")
    return f"That {noun} is worth about {counted(count, row['unit'].removesuffix('s'))}."


def _did_not_matter(found: Comparison) -> list[str]:
    row = found.table.iloc[found.ranking[0]]
    (before, source), after = without_priors(row), with_priors(row)
    pooled = [name for name, vector in found.vectors.items() if vector.is_pooled]
    but = f", apart from the pooling of {listing(pooled)}" if pooled else ""
    figures = f"{row.name} is {before.text()} {source} and {after.text()} with your priors"
    level = f", with {percent(found.ci_prob)} intervals."
    if len(found.table) == 1 or pooled:
        return [f"Your priors did not matter{but}.", f"The estimate of {figures}{level}"]
    return [
        f"Your priors did not matter{but}.",
        "No estimate, interval or conclusion differs much from what the data alone say.",
        f"For instance, {figures}{level}",
    ]


def _unknown(found: Comparison, judgement: Judgement) -> str:
    impacts = found.table["impact"].to_numpy()
    unknown, rest = ([k for k in found.ranking if impacts[k] == x] for x in (UNKNOWN, NONE))
    if judgement.unknown:
        return f"It is not known whether your priors mattered. {judgement.unknown}"
    is_measured = found.table["prior_shift"].iloc[unknown].notna().all()
    reason = (
        "There are too few effective draws to tell their effect from Monte Carlo error."
        if is_measured
        else "What the data alone say of that could not be worked out."
    )
    others = f" The priors make little difference to {_named(found, rest)}." if rest else ""
    return (
        f"It is not known whether your priors mattered for {_named(found, unknown)}. "
        f"{reason}{others}"
    )


def _vectors(found: Comparison, affected: list[int]) -> list[VectorShrinkage]:
    names = {found.chosen.elements[k].name for k in affected}
    vectors = [v for name, v in found.vectors.items() if v.is_pooled or name in names]
    return vectors[:_MOST_VECTORS]


def _conflicts(found: Comparison) -> str:
    if not found.conflicts:
        return ""
    first, *others = found.conflicts
    text = found.prior_texts.get(first) or found.prior_texts.get(
        owner_of(first, found.prior_texts) or ""
    )
    if others:
        return (
            f"The data conflict with the priors on {listing(found.conflicts, 4)}: they would be "
            "surprising if those were right."
        )
    written = f", {text}" if text and first in found.fit.layout.labels else ""
    return (
        f"The data conflict with the prior on {first}{written}: they would be surprising if it "
        "were right."
    )


def _assumptions(found: Comparison) -> str:
    if (graph := found.sampler.graph) is None or not graph.assumed:
        return ""
    texts = [f"{name} ~ {Writer(graph).distribution(graph.model[name])}" for name in graph.assumed]
    return (
        f"The MLE and the posterior both assume {listing(texts)}, which is not judged here. To "
        f"refit under another distribution, give one for {graph.assumed[0]} among the priors."
    )


def _ignored_options(found: Comparison) -> str:
    if not (options := unsampled_options(found.fit)):
        return ""
    return (
        f"The fit used {listing(options)} and the posterior did not, so the MLE answers another "
        "question. The priors are judged without that."
    )
