"""One quantity's posterior along a family of priors, and where its conclusion changes."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, stats

from ppmle.arguments import generator
from ppmle.arrays import Seed, Vector
from ppmle.errors import ModelError, warn
from ppmle.fitting.quantities.selection import Selection, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.model.labels import name_of, owner_of
from ppmle.posterior.draws.diagnostics import sampler_doubts, summary_of_all
from ppmle.posterior.draws.reading import sample_dataset
from ppmle.posterior.impact.conclusions import null_values
from ppmle.posterior.impact.judge import Rows, interval_scores
from ppmle.posterior.impact.marginals import Column, Marginal
from ppmle.posterior.intervals import likelihood_intervals
from ppmle.posterior.priors.baseline import Unavailable, own_baseline, unsampled_options
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.quantities import parameter_draws, row_draws
from ppmle.posterior.result import Comparison
from ppmle.posterior.sample import Request, Sampler
from ppmle.posterior.sampling.target import Target
from ppmle.posterior.verdict.figures import Located
from ppmle.posterior.verdict.tipping import tipping_sentences
from ppmle.problem.latent.interface import CannotDraw
from ppmle.progress import progress
from ppmle.text.numbers import formatted, percent, rounded
from ppmle.text.printout import Banner, Part, Printable
from ppmle.text.table import Table, from_columns
from ppmle.text.wording import listing

_COLUMNS = ["median", "post_lower", "post_upper", "p_above"]
_PRECISION = 2e-3  # Of a tipping point, as a share of the step between two values.
# A prior's scale is swept over at least this factor either way, at this many values. It goes down
# until the prior is this share as wide as the posterior was.
_REACH, _VALUES, _NARROWEST = 10.0, 13, 0.2
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")

type Replacement = Callable[[float], Mapping[Any, Any]]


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
            **{name: list(map(rounded, table[name], units)) for name in _COLUMNS[:-1]},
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
    if isinstance(fit, Comparison):
        if fit.priors is None:
            raise ModelError("This comparison's priors are not known. Pass the fit instead.")
        sampler, priors, fit = fit.sampler.fork(rng), fit.priors, fit.fit
    else:
        select(fit)  # Refuses what is no fit.
        sampler = Sampler(fit.require_model("A sweep")[0].graph, own_baseline(fit), rng)
        priors = sampler.priors(None)  # type: ignore[assignment]
    if isinstance(priors, Unavailable):
        raise ModelError(f"No prior can be replaced. {priors}")
    priors.replacing({key: family(float(grid[0]))})  # Refuses a wrong name as that of a prior.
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
    path = _Path(chosen, sampler, priors, lambda v: {key: family(v)}, nulls[0], ci_prob, True)
    sweep = path.sweep(key, grid, Located(chosen.mle[0], *limits), progressbar)
    found = replace(sweep, own_value=path.own_value(key, grid))
    for message in found.warnings:
        warn(message)
    return found


def scale_sweep(comparison: Comparison) -> Sweep | None:
    """The leading row under its main prior, from much narrower to much wider, if that can be."""
    table, priors = comparison.table, comparison.priors
    k = comparison.ranking[0]
    row, element = table.iloc[k], comparison.chosen.elements[k]
    if priors is None or priors.hyperparameters:
        return None
    key = row["main_prior"] or (
        element.label if element.is_parameter else _first_parameter(comparison)
    )
    variable = owner_of(key, priors.problem.space.slices)
    declared = priors.declared
    if variable is None or (own := declared.scaled(key, 1.0)) is None:
        return None

    def replacement(factor: float) -> Mapping[Any, Any]:
        return (declared.scaled(key, factor) or own)[0]

    chosen, sampler = Selection(comparison.fit, [element]), comparison.sampler.fork(generator(0))
    path = _Path(
        chosen,
        sampler,
        priors,
        lambda v: replacement(v / own[1]),
        row["null"],
        comparison.ci_prob,
        False,
    )
    factors = np.geomspace(min(_narrowest(comparison, variable, key), 1 / _REACH), _REACH, _VALUES)
    factors[np.abs(np.log(factors)).argmin()] = 1.0
    likelihood = Located(row["mle"], row["mle_lower"], row["mle_upper"])
    try:
        sweep = path.sweep(key, own[1] * factors, likelihood, False, "scale")
    except ModelError:
        return None
    return replace(sweep, own_value=own[1]) if sweep.table["median"].notna().sum() > 1 else None


def _first_parameter(comparison: Comparison) -> str:
    elements = (comparison.chosen.elements[k] for k in comparison.ranking)
    return next((element.label for element in elements if element.is_parameter), "")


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


class _Path:
    """The posteriors along a family. Without ``may_sample``, one that has no weights is NaN."""

    def __init__(
        self,
        chosen: Selection,
        sampler: Sampler,
        own: Priors,
        replacement: Replacement,
        null: float,
        ci_prob: float,
        may_sample: bool,
    ) -> None:
        self._chosen, self._sampler, self._own, self._replacement = (
            chosen,
            sampler,
            own,
            replacement,
        )
        self._null, self._ci_prob, self._may_sample = null, ci_prob, may_sample
        self._rows, self._warnings = Rows(chosen, sampler), list[str]()

    def _priors(self, value: float) -> Priors:
        try:
            return self._own.replacing(self._replacement(float(value)))
        except ModelError as error:
            raise ModelError(f"At {value:g}: {error}") from None

    def sweep(
        self, name: str, grid: Vector, likelihood: Located, show: bool, noun: str = "value"
    ) -> Sweep:
        posteriors = []
        with progress("Sweeping the prior", grid.size + 1, show=show) as advance:
            for value, priors in [(np.nan, self._own), *((v, self._priors(v)) for v in grid)]:
                posteriors.append(self._posterior(priors, value))
                advance(f"{value:g}")
        # All are read from the same points, so that the curve is smooth.
        own, *rows = map(self._summary, posteriors)
        table = pd.DataFrame(rows, pd.Index(grid, name="value"), _COLUMNS)
        step, point = self._tipping(table, [isinstance(p, Target) for p in posteriors[1:]])
        sweep = Sweep(
            fit=self._chosen.fit,
            verdict="",
            table=table,
            tipping_point=point,
            name=name,
            var_name=self._chosen.labels[0],
            null=self._null,
            ci_prob=self._ci_prob,
            likelihood=likelihood,
            own=Located(*own[:3]),
            own_prior=self._text(self._own, name),
            own_value=np.nan,
            axis_name=f"{noun} of the prior on {name}"
            if noun == "scale"
            else f"value for the prior on {name}",
            warnings=tuple(self._warnings),
        )
        ends = grid[[0, -1]] if step is None else [float(f"{point:.3g}")]
        texts = [self._text(self._priors(value), name) for value in ends]
        words = tipping_sentences(table, step, point, texts, sweep.var_name, name, self._null, noun)
        own_words = f"Your own prior, {sweep.own_prior}, gives {sweep.own.text()}."
        return replace(sweep, verdict=f"{words} {own_words}" if np.isfinite(own[0]) else words)

    def own_value(self, name: str, grid: Sequence[float] | Vector) -> float:
        """One of the numbers in the model's own prior, if the family then gives that prior."""
        own = self._text(self._own, name)
        for value in dict.fromkeys(map(float, _NUMBER.findall(own))):
            # The user's function may refuse a number that is not what it takes.
            with suppress(ModelError, ValueError, ArithmeticError):
                if self._text(self._priors(value), name) == own:
                    return value
        return np.nan

    @staticmethod
    def _text(priors: Priors, name: str) -> str:
        declared, graph = priors.declared, priors.problem.graph
        is_other_scale = owner_of(name, graph.deterministics) is not None
        owner = (
            graph.free_names_in(owner_of(name, graph.deterministics) or name)[0]
            if is_other_scale
            else name
        )
        return declared.text(owner)

    def _posterior(self, priors: Priors, value: float) -> Target | Marginal | None:
        sampler, where = self._sampler, "the model's own prior" if np.isnan(value) else f"{value:g}"
        try:
            sampler.cover(priors, sampler.wanted_ess() / 2)
            return sampler.heaviest_copy(priors.target)
        except ModelError as error:
            if np.isnan(value):
                return None
            raise ModelError(f"At {where}: {error}") from None
        except Unavailable as reason:
            if not self._may_sample:
                return None
            self._warnings.append(f"At {where} the draws are from NUTS, because {reason}.")
        tree = sampler.by_nuts(priors, Request())
        doubts = sampler_doubts(tree, summary_of_all(tree, self._chosen.fit.layout.names))
        self._warnings += [f"At {where}: {doubt.message}" for doubt in doubts]
        if any(doubt.is_fatal for doubt in doubts):
            return None
        samples = sample_dataset(tree)
        rows = row_draws(self._chosen, samples, parameter_draws(self._chosen.fit, samples))
        return Column.of_draws(rows.ravel()).weighted()

    def _summary(self, posterior: Target | Marginal | None) -> list[float]:
        if isinstance(posterior, Target):
            try:
                [posterior] = self._rows.marginals(posterior)
            except CannotDraw as reason:
                raise ModelError(
                    f"{self._chosen.labels[0]} cannot be followed: {reason}."
                ) from None
        if posterior is None or not posterior.values.size:
            return [np.nan] * len(_COLUMNS)
        above = np.nan if np.isnan(self._null) else posterior.above(self._null)
        return [*posterior.reported(interval_scores(self._ci_prob)), above]

    def _tipping(self, table: pd.DataFrame, is_weighted: list[bool]) -> tuple[int | None, float]:
        """The first step over which a limit crosses the null, and where it does."""
        gaps, grid = table[_COLUMNS[1:3]].to_numpy() - self._null, table.index.to_numpy()
        steps, limits = np.nonzero(np.sign(gaps[:-1]) * np.sign(gaps[1:]) < 0)
        if not steps.size:
            return None, np.nan
        k, points = int(steps[0]), []
        for limit in limits[steps == k]:
            known = dict(zip(grid[k : k + 2], gaps[k : k + 2, limit], strict=True))

            def gap(value: float, limit: int = limit, known: dict[float, float] = known) -> float:
                if value not in known and is_weighted[k] and is_weighted[k + 1]:
                    found = self._summary(self._posterior(self._priors(value), value))[1 + limit]
                    if np.isfinite(found):
                        return found - self._null
                # NUTS is too slow and too noisy for a search, so its limits are interpolated.
                return float(np.interp(value, *np.array(sorted(known.items())).T))

            ends = sorted(known)
            points.append(optimize.brentq(gap, *ends, xtol=_PRECISION * np.ptp(ends)))
        return k, float(min(points, key=lambda point: abs(point - grid[k])))
