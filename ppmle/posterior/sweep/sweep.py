"""One quantity's posterior along a family of priors, and where its conclusion changes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ppmle.arguments import generator
from ppmle.arrays import Seed, Vector
from ppmle.errors import ModelError, warn
from ppmle.fitting.quantities.selection import Selection, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.model.labels import name_of, owner_of
from ppmle.posterior.impact.conclusions import null_values
from ppmle.posterior.impact.judge import interval_scores
from ppmle.posterior.intervals import likelihood_intervals
from ppmle.posterior.priors.baseline import Unavailable, own_baseline, unsampled_options
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.result import Comparison
from ppmle.posterior.sample import Sampler
from ppmle.posterior.sweep.path import COLUMNS, Path, replacing
from ppmle.posterior.verdict.figures import Located, with_priors
from ppmle.posterior.verdict.tipping import tipping_sentences
from ppmle.text.numbers import formatted, percent, rounded
from ppmle.text.printout import Banner, Part, Printable
from ppmle.text.table import Table, from_columns
from ppmle.text.wording import listing

# A prior's scale is swept over at least this factor either way, at this many values. It goes down
# until the prior is this share as wide as the posterior was.
_REACH, _VALUES, _NARROWEST = 10.0, 13, 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Printable):
    """One quantity's posterior under each of a family of priors.

    Attributes:
        fit: The maximum likelihood fit.
        verdict: Where the conclusion changes, if it does, in a sentence or two.
        table: For each value, the posterior's ``median``, its interval from ``post_lower`` to
            ``post_upper``, and ``p_above``, the probability of lying above ``null``.
        tipping_point: The first value at which a limit crosses ``null``; NaN if none does.
        name: Whose prior was varied.
        var_name: The quantity that was followed.
        null: The value that its conclusion is held against; NaN if it has none.
        ci_prob: The level of the intervals.
        likelihood: The quantity's MLE, and the two limits of its interval.
        own: Its median and limits under the model's own prior.
        own_prior: That prior, written out.
        own_value: The value at which the family gives that prior; NaN if there is none.
        axis_name: What the values are.
        warnings: Reasons to distrust some rows.
    """

    fit: Fit
    verdict: str
    table: pd.DataFrame
    tipping_point: float
    name: str
    var_name: str
    null: float
    ci_prob: float
    likelihood: Located
    own: Located
    own_prior: str
    own_value: float
    axis_name: str
    warnings: tuple[str, ...]

    def _printout(self) -> list[Part]:
        table = self.table
        units = 2.5 * (table["post_upper"] - table["post_lower"])
        columns = {
            "": [formatted(value, ".4g") for value in table.index],
            **{name: list(map(rounded, table[name], units)) for name in COLUMNS[:-1]},
            "p_above": [formatted(p, ".3f") for p in table["p_above"]],
        }
        title = f"{self.var_name}, with {percent(self.ci_prob)} intervals, by the {self.axis_name}"
        warnings = [Banner("Warning", warning) for warning in self.warnings]
        return [*warnings, self.verdict, Table(from_columns(columns), title=title)]


def prior_sweep(
    fit: Fit | Comparison,
    name: str,
    family: Callable[[float], Any],
    values: ArrayLike,
    *,
    var_name: VarNames = None,
    null: float | None = None,
    ci_prob: float = 0.95,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Sweep:
    """Follow a quantity's posterior along a family of priors, and find where its conclusion tips.

    Args:
        fit: A fit; or a comparison, whose other priors and whose work are then used.
        name: The parameter whose prior is replaced, or any other key that ``priors=`` takes.
        family: Gives a prior for each value, such as ``lambda s: pm.Normal.dist(0, s)``.
        values: The values to try, in rising or falling order.
        var_name: The one element, Deterministic or function to follow. By default ``name``.
        null: The value that its conclusion is held against: 0, or 1 for a ratio, by default.
        ci_prob: The level of the intervals.
        random_seed: Makes the result repeatable.
        progressbar: Whether long work shows its progress.

    Returns:
        The sweep. Print it, or draw it with ``plot_sweep``.

    Raises:
        ModelError: One of the priors cannot be used, or makes the posterior improper.
    """
    if not callable(family):
        raise ModelError(
            "family must be a function from a value to a prior, such as lambda s: "
            "pm.Normal.dist(0, s)."
        )
    grid, key, rng = _checked_values(values), name_of(name), generator(random_seed)
    interval_scores(ci_prob)  # Refuses a level that is no probability.
    priors: Priors | Unavailable
    if isinstance(fit, Comparison):
        if fit.priors is None:
            raise ModelError("This comparison's priors are not known. Pass the fit instead.")
        sampler, priors, fit = fit.sampler.fork(rng), fit.priors, fit.fit
    else:
        select(fit)  # Refuses what is no fit.
        sampler = Sampler(fit.require_model("A sweep")[0].graph, own_baseline(fit), rng)
        priors = sampler.priors(None)
    if isinstance(priors, Unavailable):
        raise ModelError(f"No prior can be replaced. {priors}")
    replacing(fit, priors, {key: family(float(grid[0]))})  # Refuses a name that has no prior.
    chosen = select(fit, key if var_name is None else var_name)
    if chosen.size != 1:
        raise ModelError(
            f"A sweep follows one element, not {listing(chosen.labels, 4)}. Name it in var_name=."
        )
    if options := unsampled_options(fit):
        warn(
            "The posteriors are those of the model as declared, without the fit's "
            f"{listing(options)}."
        )
    nulls = null_values(
        chosen, None if null is None else {chosen.labels[0]: null}, sampler.baseline.lifted()
    )
    [limits] = likelihood_intervals(chosen, ci_prob, None, False).limits
    path = Path(chosen, sampler, priors, lambda value: {key: family(value)}, nulls[0], ci_prob)
    found = _swept(path, key, grid, Located(chosen.mle[0], *limits), None, progressbar)
    for message in found.warnings:
        warn(message)
    return found


def scale_sweep(comparison: Comparison) -> Sweep | None:
    """The prior that matters most, from much narrower to much wider, if it has a width to change.

    It follows the leading row that has a conclusion, and ends early at a deadline.
    """
    table, priors, elements = comparison.table, comparison.priors, comparison.chosen.elements
    if priors is None or priors.hyperparameters:
        return None
    ranked = comparison.ranking
    k = next((k for k in ranked if not np.isnan(table["null"].iloc[k])), ranked[0])
    row, declared = table.iloc[k], priors.declared
    own_priors = (elements[j].label for j in (k, *ranked) if elements[j].is_parameter)
    key = row["main_prior"] or table["main_prior"].iloc[ranked[0]] or next(own_priors, "")
    variable = owner_of(key, priors.problem.space.slices)
    if variable is None or (own := declared.scaled(key, 1.0)) is None:
        return None
    scale = own[1]

    def replacement(value: float) -> Mapping[Any, Any]:
        return (declared.scaled(key, value / scale) or own)[0]

    chosen, sampler = (
        Selection(comparison.fit, [elements[k]]),
        comparison.sampler.fork(generator(0)),
    )
    path = Path(chosen, sampler, priors, replacement, row["null"], comparison.ci_prob, scale)
    factors = np.geomspace(min(_narrowest(comparison, variable, key), 1 / _REACH), _REACH, _VALUES)
    factors[np.abs(np.log(factors)).argmin()] = 1.0
    likelihood = Located(row["mle"], row["mle_lower"], row["mle_upper"])
    try:
        sweep = _swept(path, key, scale * factors, likelihood, with_priors(row), False)
    except ModelError:
        return None
    return sweep if sweep.table["median"].notna().sum() > 1 else None


def _swept(
    path: Path, name: str, grid: Vector, likelihood: Located, own: Located | None, show: bool
) -> Sweep:
    own, table = path.followed(grid, own, show)
    step, point = path.tipping(table)
    is_scale, label = path.own_scale is not None, path.chosen.labels[0]
    ends = table.index[[0, -1]] if step is None else [float(f"{point:.3g}")]
    texts, own_prior = [path.text(name, value) for value in ends], path.text(name)
    noun = "scale" if is_scale else "value"
    words = tipping_sentences(table, step, point, texts, label, name, path.null, noun)
    own_words = f" Your own prior, {own_prior}, gives {own.text()}."
    return Sweep(
        fit=path.chosen.fit,
        verdict=words + (own_words if np.isfinite(own.centre) else ""),
        table=table,
        tipping_point=point,
        name=name,
        var_name=label,
        null=path.null,
        ci_prob=path.ci_prob,
        likelihood=likelihood,
        own=own,
        own_prior=own_prior,
        own_value=path.own_scale or path.own_value(name),
        axis_name=f"scale of the prior on {name}" if is_scale else f"value for the prior on {name}",
        warnings=tuple(path.warnings),
    )


def _narrowest(comparison: Comparison, variable: str, key: str) -> float:
    """The factor that makes the prior much narrower than the posterior was."""
    assert comparison.priors is not None
    if (prior := comparison.priors.declared.draws(variable, 1000)) is None:
        return 1.0
    posterior = comparison.draws[variable].to_numpy().reshape(-1, prior.shape[1])
    labels = np.array(comparison.fit.layout[variable].labels)
    with np.errstate(all="ignore"):
        ratios = (stats.iqr(posterior, axis=0) / stats.iqr(prior, axis=0))[
            (labels == key) | (key == variable)
        ]
    return _NARROWEST * ratio if ratios.size and 0 < (ratio := np.median(ratios)) < np.inf else 1.0


def _checked_values(values: ArrayLike) -> Vector:
    try:
        grid = pd.unique(np.ravel(np.asarray(values, dtype=float)))
    except (TypeError, ValueError):
        grid = np.array([np.nan])
    if not (grid.size and np.isfinite(grid).all()):
        raise ModelError(f"values must be a list of finite numbers, not {values!r}.")
    return grid if (np.diff(grid) < 0).all() else np.sort(grid)
