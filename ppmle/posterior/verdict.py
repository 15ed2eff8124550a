"""A few plain sentences, made from the figures of a comparison."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from ppmle.arrays import Mask
from ppmle.posterior.draws.diagnostics import Doubt, critical_multiple
from ppmle.posterior.joint import CONFLICT
from ppmle.posterior.priors.attribution import first_largest
from ppmle.posterior.priors.baseline import unsampled_options
from ppmle.posterior.result import Comparison
from ppmle.text.numbers import rounded
from ppmle.text.wording import counted, listing

WITHHELD = "No verdict: the draws cannot be trusted, as the warnings say."
_SHIFT = 0.2  # A shift of fewer standard errors than this is not worth a sentence.
_SPREAD = np.log(1.15)  # Nor is a smaller log ratio of two spreads.
_WORTH_MENTIONING = 0.1  # Nor is a prior with a smaller share of the posterior's precision.
# A prior conflicts with the data only if their centres are this many standard deviations apart.
_CONFLICT_Z = 2
_MOST_CHANGES = 2


def verdict(found: Comparison, doubts: Sequence[Doubt], causes: Mapping[str, str]) -> str:
    """``causes`` describes each column of the attribution."""
    if any(doubt.is_fatal for doubt in doubts):
        return WITHHELD
    table = found.table
    is_shifted = _is_clear(table["shift"], table["shift_mcse"], _SHIFT)
    is_rescaled = _is_clear(_log(table["sd_ratio"]), _relative_error(table), _SPREAD)
    differs = bool(is_shifted.any() or is_rescaled.any())
    sentences = [
        "Read this with caution: see the warnings." if doubts else "",
        _ignored_options(found),
        _infinite(table, causes),
        _unidentified(table),
        _on_edge(table[np.isfinite(table["mle"]) & table["se"].isna()]),
        _shifts(table, is_shifted, causes) if is_shifted.any() else _agreement(table),
        _spreads(table[is_rescaled]),
        _changes(found, causes, differs),
        *([_worth(found.worth, causes), _conflict(found)] if differs else [_jointly(found)]),
    ]
    return " ".join(filter(None, sentences)) or "The table sets the two side by side."


def verdict_of_several(members: Mapping[str, Comparison]) -> str:
    """How much the choice among the posteriors matters, and then each one's own verdict."""
    trusted = {name: found for name, found in members.items() if found.verdict != WITHHELD}
    each = [f"{name}: {found.verdict}" for name, found in members.items()]
    return "\n".join([_among_posteriors(trusted), *each] if len(trusted) > 1 else each)


def _among_posteriors(members: Mapping[str, Comparison]) -> str:
    gaps = []
    for (first, a), (second, b) in combinations(((k, m.table) for k, m in members.items()), 2):
        unit = np.sqrt((a["sd"] ** 2 + b["sd"] ** 2) / 2)
        columns = {
            "gap": (a["mean"] - b["mean"]).abs() / unit,
            "gap_error": np.hypot(a["mcse"], b["mcse"]) / unit,
            "spread": _log(a["sd"] / b["sd"]).abs(),
            "spread_error": np.hypot(_relative_error(a), _relative_error(b)),
        }
        gaps.append(pd.DataFrame(columns).assign(pair=f"{first} and {second}"))
    both = pd.concat(gaps)
    if len(moved := both[_is_clear(both["gap"], both["gap_error"], _SHIFT)]):
        row = _largest(moved, moved["gap"])
        return (
            f"The choice of prior matters most for {row.name}: the means under {row['pair']} are "
            f"{row['gap']:.1f} posterior standard deviations apart."
        )
    if len(scaled := both[_is_clear(both["spread"], both["spread_error"], _SPREAD)]):
        row = _largest(scaled, scaled["spread"])
        return (
            f"The posteriors have much the same means, but the spreads of {row.name} under "
            f"{row['pair']} differ by a factor of {np.exp(row['spread']):.1f}."
        )
    return "The posteriors do not differ materially from each other, beyond Monte Carlo error."


def _ignored_options(found: Comparison) -> str:
    if not (options := unsampled_options(found.fit)):
        return ""
    return (
        f"The fit used {listing(options)} and the posterior did not, so they answer different "
        "questions, and not every difference is the priors' doing."
    )


def _infinite(table: pd.DataFrame, causes: Mapping[str, str]) -> str:
    if (rows := table[np.isinf(table["mle"])]).empty:
        return ""
    row = rows.iloc[0]
    limit = row["mle_lower"] if row["mle"] > 0 else row["mle_upper"]
    side = "above" if row["mle"] > 0 else "below"
    known = f"the data say only that {row.name} is {side} {limit:.3g}, and "
    data = known if np.isfinite(limit) else ""
    return (
        f"There is no finite MLE of {listing(rows.index, 4)}: {data}the posterior mean of "
        f"{row['mean']:.3g}{'' if data else f' for {row.name}'} is finite only because of "
        f"{causes.get(row['main_prior'], 'the priors')}."
    )


def _unidentified(table: pd.DataFrame) -> str:
    if not (names := listing(table.index[table["mle"].isna()], 4)):
        return ""
    return f"The data alone do not determine {names}, so the posterior there rests on the priors."


def _on_edge(rows: pd.DataFrame) -> str:
    if rows.empty:
        return ""
    row = rows.iloc[0]
    reach = ""
    if np.isfinite([row["mle_lower"], row["mle_upper"]]).all():
        reach = (
            f"; the likelihood interval is ({row['mle_lower']:.3g}, {row['mle_upper']:.3g}) and "
            f"the posterior's ({row['post_lower']:.3g}, {row['post_upper']:.3g})"
        )
    others = f" The same goes for {listing(rows.index[1:], 4)}." if len(rows) > 1 else ""
    return (
        f"The MLE of {row.name} is {row['mle']:.3g}, at an edge or a kink, where it has no "
        f"standard error. Its posterior mean is {row['mean']:.3g}{reach}.{others}"
    )


def _agreement(table: pd.DataFrame) -> str:
    if (rows := table[np.isfinite(table["shift"] + table["shift_mcse"])]).empty:
        return ""
    noise = critical_multiple(len(table)) * rows["shift_mcse"]
    subject = "The posterior" if len(rows) == len(table) else "Elsewhere the posterior"
    if (rows["shift"].abs() < _SHIFT).all() and (noise < _SHIFT).all():
        return (
            f"{subject} is centred on the MLE: no mean is as much as {_SHIFT} standard errors away."
        )
    return (
        f"{subject} shows no material shift from the MLE, but Monte Carlo error could hide one of "
        f"up to {(rows['shift'].abs() + noise).max():.1f} standard errors."
    )


def _shifts(table: pd.DataFrame, is_shifted: Mask, causes: Mapping[str, str]) -> str:
    rows = table[is_shifted]
    row = _largest(rows, rows["shift"].abs())
    size, side = abs(row["shift"]), "above" if row["shift"] > 0 else "below"
    mean, mle = (rounded(row[name], 10 * min(row["se"], row["sd"])) for name in ("mean", "mle"))
    count = f"{len(rows)} of {len(table)}" if len(rows) < len(table) else "all the"
    where = f" in {count} estimates, most in" if len(rows) > 1 else " in"
    return (
        f"The posterior differs from the MLE{where} {row.name}: its mean of {mean} is "
        f"{size:.{1 if size >= 1 else 2}f} standard errors {side} the MLE of {mle}. "
        f"{_reason(row, causes, critical_multiple(len(table)))}"
    ).rstrip()


def _reason(row: pd.Series, causes: Mapping[str, str], multiple: float) -> str:
    """The shift as the priors' pull, which takes the MLE to the MAP, and the skew after it."""
    pull, skew = row["pull"], row["skew"]
    if not np.isfinite(pull):
        return ""
    cause = causes.get(row["main_prior"], "the priors together")
    noise = multiple * row["shift_mcse"]
    is_skewed = abs(skew) > max(_SHIFT / 2, noise)
    if is_skewed and abs(skew) > abs(pull) + noise:
        return (
            f"That is mostly the skew of the posterior ({skew:+.2f}), which puts its mean away "
            f"from its mode, and not the priors' pull ({pull:+.2f})."
        )
    if is_skewed and skew * pull < 0:
        return f"The pull ({pull:+.2f}) comes mainly from {cause}; skew undoes {abs(skew):.2f}."
    if abs(skew) > abs(pull) / 2:
        return (
            f"Of that, {pull:+.2f} is pull, mainly from {cause}, and {skew:+.2f} ± "
            f"{row['shift_mcse']:.2f} is skew."
        )
    return f"The main cause is {cause}."


def _spreads(rows: pd.DataFrame) -> str:
    if rows.empty:
        return ""
    row = _largest(rows, _log(rows["sd_ratio"]).abs())
    ratio = row["sd_ratio"]
    size = f"{ratio:.0%} of" if 0.01 <= ratio < 1 else f"{ratio:.2g} times"
    return f"The posterior standard deviation of {row.name} is {size} its standard error."


def _changes(found: Comparison, causes: Mapping[str, str], differs: bool) -> str:
    if not found.changes:
        return "No conclusion about a sign or about zero clearly changes." if differs else ""
    first = {c.parameter: c for c in sorted(found.changes, key=lambda c: c.kind == "interval")}
    ranked = sorted(first.values(), key=lambda change: change.kind != "interval")
    sentences = [change.message for change in ranked[:_MOST_CHANGES]]
    row = found.table.loc[[ranked[0].parameter]].iloc[0]
    if (main := row["main_prior"]) not in ("", row.name) and abs(row["pull"]) >= _SHIFT / 2:
        own = ", not its own," if row.name in causes else ""
        sentences.insert(1, f"It is {causes[main]}{own} that moves it most.")
    if rest := [change.parameter for change in ranked[_MOST_CHANGES:]]:
        sentences.append(f"Conclusions also change for {listing(rest, 4)}.")
    return " ".join(sentences)


def _worth(worth: pd.DataFrame, causes: Mapping[str, str]) -> str:
    """The prior that has the largest share of the posterior's precision."""
    if worth.empty:
        return ""
    rows = worth[np.isfinite(worth["observations"]) & (worth["share"] > _WORTH_MENTIONING)]
    if rows.empty:
        return ""
    row = _largest(rows, rows["share"])
    cause, count = causes[row.name], float(f"{row['observations']:.2g}")
    return f"{cause[0].upper()}{cause[1:]} is worth about {counted(count, 'observation')}."


def _conflict(found: Comparison) -> str:
    """Power-scaling alone also flags a strong prior that agrees, and what another prior moves."""
    if found.conflict.empty:
        return ""
    table = found.table
    apart = table["pull"].abs() / np.sqrt((1 - table["sd_ratio"] ** 2).clip(lower=0.5))
    main = table["main_prior"][(found.conflict["diagnosis"] == CONFLICT) & (apart > _CONFLICT_Z)]
    names = [name for name, cause in main.items() if cause == name or name not in found.attribution]
    return f"Prior and data appear to conflict over {listing(names, 4)}." if names else ""


def _jointly(found: Comparison) -> str:
    """A difference that shows in the joint deviance, though in no single row."""
    joint = found.joint
    if joint is None or not joint.differs or not np.isfinite(found.table["shift"]).all():
        return ""
    return (
        f"Taken together, though, the draws' deviance averages {joint.deviance:.1f}, where the "
        f"likelihood alone would give about {joint.df}."
    )


def _is_clear(size: pd.Series, error: pd.Series, material: float) -> Mask:
    """Large enough to matter, and too large to be Monte Carlo noise."""
    values = size.abs().to_numpy()
    return (values >= material) & (values > critical_multiple(len(size)) * error.to_numpy())


def _relative_error(table: pd.DataFrame) -> pd.Series:
    return table["sd_mcse"] / table["sd"]


def _largest(rows: pd.DataFrame, size: pd.Series) -> pd.Series:
    return rows.iloc[first_largest(size.to_numpy())]


def _log(values: pd.Series) -> pd.Series:
    return np.log(values.where(values > 0))
