"""The verdict on several choices of prior."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from ppmle.posterior.impact.scales import NONE, SOME, SOME_SHIFT, SOME_WIDTH, STRONG, UNKNOWN
from ppmle.posterior.result import Comparison
from ppmle.posterior.verdict.figures import with_priors
from ppmle.text.wording import listing


def verdict_of_several(members: Mapping[str, Comparison]) -> str:
    """Under which choices the priors mattered and where they differ, and then each one's own."""
    each = [f"{name}: {found.verdict}" for name, found in members.items()]
    if len(members) == 1:
        return each[0]
    known = {name: found for name, found in members.items() if found.impact != UNKNOWN}
    sentences = [_answer(members), _changed(members), _greatest_gap(known)]
    return "\n".join([" ".join(filter(None, sentences)), *each])


def _answer(members: Mapping[str, Comparison]) -> str:
    mattered, did_not, unknown = (
        [name for name, found in members.items() if found.impact in impacts]
        for impacts in ((SOME, STRONG), (NONE,), (UNKNOWN,))
    )
    if len(unknown) == len(members):
        return "It is not known whether your priors mattered."
    open_ = f" Under {listing(unknown)} that is not known." if unknown else ""
    if not mattered:
        return (
            "Your priors did not matter under "
            f"{listing(did_not) if unknown else 'any choice'}.{open_}"
        )
    if len(mattered) == len(members):
        return "Your priors mattered under every choice."
    others = f", but not under {listing(did_not)}" if did_not else ""
    return f"Your priors mattered under {listing(mattered)}{others}.{open_}"


def _changed(members: Mapping[str, Comparison]) -> str:
    """The leading conclusion that any choice changes, and all the choices that change it."""
    labels = {name: [each.parameter for each in found.changes] for name, found in members.items()}
    places = [(found.table.index[list(found.ranking)], labels[n]) for n, found in members.items()]
    leading = [(list(order).index(own[0]), own[0]) for order, own in places if own]
    if not leading:
        return ""
    label = min(leading)[1]
    names = [name for name in members if label in labels[name]]
    where = "each of them" if len(names) == len(members) else listing(names)
    return f"The conclusion about {label} changes under {where}."


def _greatest_gap(members: Mapping[str, Comparison]) -> str:
    """The two choices that differ most, in the leading row in which any two differ materially."""
    if len(members) < 2:
        return ""
    ranks = np.min([np.argsort(found.ranking) for found in members.values()], axis=0)
    pairs = list(combinations(members, 2))
    gaps = np.array([_gaps(members[first], members[second]) for first, second in pairs])
    if not (rows := np.flatnonzero((gaps >= 1).any(axis=0))).size:
        return "The choices give much the same answers." if np.isfinite(gaps).all() else ""
    k = rows[np.lexsort((rows, ranks[rows]))[0]]
    ends = {name: members[name].table.iloc[k] for name in pairs[int(np.nanargmax(gaps[:, k]))]}
    figures = [f"{with_priors(row).text()} under {name}" for name, row in ends.items()]
    label = next(iter(ends.values())).name
    return f"Among the choices, {label} ranges from {figures[0]} to {figures[1]}."


def _gaps(first: Comparison, second: Comparison) -> np.ndarray:
    """In units of what has some impact."""
    a, b = first.table, second.table
    if first.fit is not second.fit:
        # Each has a neutral posterior of its own, so the first posterior is the yardstick.
        shift, width = (b["median"] - a["median"]) / a["sd"], b["sd"] / a["sd"]
        a, b = (
            a.assign(prior_shift=0, prior_width=1),
            b.assign(prior_shift=shift, prior_width=width),
        )
    shifts = np.abs(a["prior_shift"].to_numpy() - b["prior_shift"].to_numpy()) / SOME_SHIFT
    widths = np.abs(np.log(a["prior_width"].to_numpy() / b["prior_width"].to_numpy()))
    return np.fmax(shifts, widths / np.log(SOME_WIDTH))
