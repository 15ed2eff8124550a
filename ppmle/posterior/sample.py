"""Draws from a fit's posterior: by importance sampling where that can be trusted, or by NUTS."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ppmle.arguments import checked_count, generator
from ppmle.arrays import Seed
from ppmle.errors import ModelError, warn
from ppmle.fitting.datatree import labelled, tree_of
from ppmle.fitting.result import Fit, require_fit
from ppmle.graph.analysis.shapes import shape_of
from ppmle.model.data.original import constant_data, observed_data, original_data
from ppmle.model.labels import keys_of
from ppmle.model.reader import ModelGraph
from ppmle.model.restating.restated import RestatedModel
from ppmle.posterior.draws.diagnostics import sampler_doubts, summary_of_all
from ppmle.posterior.draws.written import with_censored, with_restated
from ppmle.posterior.priors.baseline import (
    Baseline,
    Unavailable,
    coordinate_names,
    own_baseline,
    unsampled_options,
    written_baseline,
)
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.priors.redeclared import refitted
from ppmle.posterior.sampling.pool import Coverage, Pool
from ppmle.posterior.sampling.proposals import FEW_DIMENSIONS
from ppmle.posterior.sampling.symmetries import MOST_COPIES
from ppmle.posterior.sampling.target import Target
from ppmle.posterior.sampling.variables import as_dataset, variables_at
from ppmle.posterior.sampling.weights import resampled
from ppmle.problem.latent.interface import CannotDraw
from ppmle.text.wording import listing, suggestion

IMPORTANCE_SAMPLING, NUTS = "importance sampling", "NUTS"
_DRAWS, _DRAWS_IF_LARGE = 1000, 250  # In each chain, by default.
_LARGE = 1e5  # The cost of one point, in rows, from which latents are slow to draw.
_ESS_IF_FEW = 8000  # With few parameters, this many draws put a limit within 0.02 sd.
_MOST_CELLS = 5e7  # The draws of a larger Deterministic are left out, unless it is asked for.
# The fit's own labelling is kept if its copy of the maximum holds this share of the largest's mass.
_OWN_COPY = 0.7
# NUTS takes over from posteriors that are hard, so its steps are smaller than by default.
_TARGET_ACCEPT = 0.95


def sample(
    fit: Fit,
    priors: Mapping[Any, Any] | None = None,
    *,
    draws: int | None = None,
    chains: int = 4,
    var_names: str | Sequence[str] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draws from the posterior of a fit's model, usually with no sampler and no compiler.

    It weights points of the fit's own likelihood by the priors, and checks the weights. Where
    they cannot be trusted, it says why in a ``FitWarning`` and runs ``pm.sample``.

    Args:
        fit: The fit. The posterior is of the data that it was fitted to.
        priors: Priors to use in place of the model's, such as ``{"tau": pm.HalfNormal.dist(1)}``.
            A key may also be a Deterministic that is one-to-one with a parameter. One for a
            latent whose distribution the fit assumes makes a new fit.
        draws: The number in each chain: 1,000, or 250 for a large model with random effects.
        chains: The number of chains that ArviZ sees.
        var_names: The free variables and Deterministics to keep. By default all, but for any
            Deterministic whose draws would pass 400 MB.
        random_seed: Makes the draws repeatable.
        progressbar: Whether ``pm.sample`` shows its progress, if it runs.

    Returns:
        A DataTree like that of ``pm.sample``. The attributes of its ``posterior`` give the
        ``sampling_method``, and the weights' ``effective_draws`` and ``pareto_k``.

    Raises:
        ModelError: A prior cannot be used, or the posterior is improper.
    """
    require_fit(fit)
    fit, priors = refitted(fit, priors)
    graph = fit.require_model("Sampling")[0].graph
    variables = [*graph.written.free_RVs, *graph.written.deterministics, *graph.model.free_RVs]
    known = list(dict.fromkeys([*(v.name for v in variables), *graph.deterministics]))
    for name in (names := None if var_names is None else keys_of(var_names)) or ():
        if name not in known:
            raise ModelError(
                f"var_names: the model has no variable {name!r}. {suggestion(name, known)}"
            )
    count = None if draws is None else checked_count("draws", draws)
    request = Request(count, checked_count("chains", chains), names or None, progressbar)
    if options := unsampled_options(fit):
        warn(
            f"The posterior is that of the model as declared, without the fit's {listing(options)}."
        )
    sampler = Sampler(graph, own_baseline(fit), generator(random_seed))
    tree = sampler.draw(sampler.priors(priors), request).tree
    if reason := tree["posterior"].attrs.get("fallback_reason"):
        doubts = sampler_doubts(tree, summary_of_all(tree, known[: len(graph.written.free_RVs)]))
        warn(
            " ".join(
                [f"These draws are from NUTS, because {reason}.", *(d.message for d in doubts)]
            )
        )
    return tree


@dataclass(frozen=True)
class Request:
    draws: int | None = None
    chains: int = 4
    names: Collection[str] | None = None
    progressbar: bool = False
    # Arguments for ``pm.sample``. If there are any, it is used.
    nuts: Mapping[str, Any] | None = None
    # Then only the heaviest of several copies is kept, such as one labelling of a mixture.
    is_for_comparison: bool = False


@dataclass(frozen=True, eq=False)
class Drawn:
    """``target`` is what the pool's points were weighted by, unless NUTS made the draws."""

    tree: xr.DataTree
    target: Target | None = None


class Sampler:
    """One model's likelihood, with the points that its posteriors under any priors share."""

    def __init__(
        self, graph: ModelGraph | None, baseline: Baseline | Unavailable, rng: np.random.Generator
    ) -> None:
        self.graph, self._baseline, self.rng = graph, baseline, rng
        self._pool: Pool | None = None

    @property
    def baseline(self) -> Baseline:
        if isinstance(self._baseline, Unavailable):
            raise self._baseline
        return self._baseline

    @property
    def pool(self) -> Pool:
        self._pool = self._pool or Pool(self.baseline.problem, self.baseline.starts[0], self.rng)
        return self._pool

    def fork(self, rng: np.random.Generator) -> "Sampler":
        """One that starts with the same points, and leaves these as they are."""
        other = Sampler(self.graph, self._baseline, rng)
        other._pool = self._pool and self._pool.fork(rng)
        return other

    def priors(
        self, replaced: Mapping[Any, Any] | None, tree: xr.DataTree | None = None
    ) -> Priors | Unavailable:
        if not (replaced is None or isinstance(replaced, Mapping)):
            raise ModelError(f"priors takes a dict from names to distributions, not {replaced!r}.")
        try:
            return Priors(self.baseline, replaced, tree)
        except Unavailable as reason:
            if replaced:
                raise ModelError(f"priors: none can be replaced. {reason}") from None
            return reason

    def wanted_ess(self, draws: int = 4 * _DRAWS) -> float:
        is_few = self.baseline.problem.space.size <= FEW_DIMENSIONS
        return max(draws / 2, _ESS_IF_FEW if is_few else 0)

    def cover(self, priors: Priors, ess: float) -> Coverage:
        """Raises ``Unavailable`` with a clause if the weights cannot be trusted."""
        baseline, problem = self.baseline, priors.problem
        priors.require_density()
        if restated := priors.declared.restated:
            raise Unavailable(f"the prior on {listing(restated)} is not quite the model's own")
        if priors.hyperparameters:
            names = listing(priors.hyperparameters)
            raise Unavailable(f"the priors depend on {names}, which the fit does not estimate")
        if baseline.solution.is_unbounded:
            raise Unavailable("the likelihood has no finite maximum")
        if len(baseline.copies) > MOST_COPIES:
            raise Unavailable(f"the maximum has more than {MOST_COPIES} mirror images")
        if not problem.box.free.all():
            raise Unavailable("the model holds a parameter to a constraint")
        pool, target = self.pool, priors.target
        coverage, rule = pool.cover(target, ess), pool.problem.latents.rule
        if coverage.endless.any():
            names = listing(coordinate_names(problem, np.flatnonzero(coverage.endless)))
            raise ModelError(
                f"The posterior is improper: its density levels off, or keeps rising, as {names} "
                "runs to the end of its range, so no sampler can draw from it. Give that a proper "
                "prior."
            )
        if coverage.trouble is None and (error := pool.integral_error(target)):
            names = listing(problem.latents.names)
            raise Unavailable(f"the integral over {names} errs by {error:.2g} in log-likelihood")
        if pool.problem.latents.rule != rule:
            coverage = pool.cover(target, ess)
        if coverage.trouble:
            raise Unavailable(coverage.trouble)
        return coverage

    def heaviest_copy(self, target: Target) -> Target:
        copies, pool = self.baseline.copies, self.pool
        if len(copies) == 1:
            return target
        masses = np.bincount(copies.nearest(pool.points), pool.weights(target).values)
        return target.times(*copies.cell(int((masses >= _OWN_COPY * masses.max()).argmax())))

    def draw(self, given: Priors | Unavailable, request: Request) -> Drawn:
        priors = given if isinstance(given, Priors) else None
        if request.nuts is not None:
            return Drawn(self.by_nuts(priors, request))
        try:
            if isinstance(given, Unavailable):
                raise given
            if given.declared.restated:
                return Drawn(self._as_written(given, request))
            return self._by_weights(given, request)
        except (Unavailable, CannotDraw) as trouble:
            text = str(trouble).rstrip(".")
            reason = text.replace("The ", "the ", 1) if text.startswith("The ") else text
        tree = self.by_nuts(priors, request)
        tree["posterior"].attrs["fallback_reason"] = reason
        return Drawn(tree)

    def _as_written(self, priors: Priors, request: Request) -> xr.DataTree:
        """Weights the points of a likelihood that integrates over PyMC's own start of a series."""
        priors.require_density()
        graph = priors.problem.graph
        if isinstance(graph.model, RestatedModel) and graph.model.added_terms:
            raise Unavailable("the model has both censored values and a default init_dist")
        other = self._written
        whole = replace(request, names=None)
        tree = other._by_weights(Priors(other.baseline, priors.declared.replaced), whole).tree
        return self._completed(tree, request)

    @cached_property
    def _written(self) -> "Sampler":
        baseline = written_baseline(self.baseline)
        return Sampler(baseline.problem.graph, baseline, self.rng)

    def _completed(self, tree: xr.DataTree, request: Request) -> xr.DataTree:
        """With the variables of both the user's model and the fit's, as far as they are wanted."""
        graph, names = self.graph, request.names
        if graph is None or graph.model is graph.written:
            return tree
        samples = with_restated(graph, tree["posterior"].to_dataset(), self.rng)
        if not request.is_for_comparison:
            samples = with_censored(graph, samples, names, self.rng)
        tree["posterior"] = samples[list(names)] if names else samples
        return tree

    def _by_weights(self, priors: Priors, request: Request) -> Drawn:
        started, problem = time.perf_counter(), priors.problem
        is_large = problem.latents.names and self.pool.cost > _LARGE
        count = request.chains * (request.draws or (_DRAWS_IF_LARGE if is_large else _DRAWS))
        ess = (
            self.wanted_ess(count)
            if request.is_for_comparison or not problem.latents.names
            else count / 2
        )
        coverage = self.cover(priors, ess)
        target = self.heaviest_copy(priors.target) if request.is_for_comparison else priors.target
        if target is not priors.target:
            self.pool.cover(target, ess)
        graph, weights = problem.graph, self.pool.weights(target)
        points = self.pool.points[resampled(weights.values, count, self.rng)]
        # Censored values are drawn afterwards, from any of the others.
        own = {*(rv.name for rv in graph.model.free_RVs), *graph.deterministics}
        is_enough = request.names and own.issuperset(request.names)
        names = (is_enough and request.names) or _stored_names(graph, count)
        arrays = variables_at(self.pool.problem, points, names, self.rng)
        if not all(np.isfinite(arrays[n]).all() for n in problem.latents.names if n in arrays):
            raise CannotDraw("the random effects have no mode at some of the draws")
        attrs = {
            "inference_library": "ppmle",
            "inference_library_version": version("ppmle"),
            "sampling_method": IMPORTANCE_SAMPLING,
            "effective_draws": weights.ess,
            "pareto_k": coverage.pareto_k,
            "likelihood_evaluations": len(self.pool.points),
            "sampling_time": time.perf_counter() - started,
        }
        flags = {"diverging": np.zeros(count, dtype=bool)}
        groups = {
            "posterior": as_dataset(graph, arrays, request.chains).assign_attrs(attrs),
            "sample_stats": as_dataset(graph, flags, request.chains),
            "observed_data": labelled(graph, observed_data(graph)),
            "constant_data": labelled(graph, constant_data(graph)),
        }
        return Drawn(self._completed(_marked(tree_of(groups), priors), request), target)

    def by_nuts(self, priors: Priors | None, request: Request) -> xr.DataTree:
        assert self.graph is not None
        usual = {
            "draws": request.draws or _DRAWS,
            "chains": request.chains,
            "target_accept": _TARGET_ACCEPT,
        }
        options = usual if request.nuts is None else request.nuts
        graph, model = self.graph, self.graph.written
        read = {rv.name for rv in graph.model.observed_RVs if rv in graph.substitutes}
        if added := [rv.name for rv in model.observed_RVs if rv.name not in read]:
            raise ModelError(f"The model has gained {listing(added)} since the fit. Fit it again.")
        given: dict[str, Any]
        given = {"progressbar": request.progressbar, "random_seed": int(self.rng.integers(2**31))}
        if request.names is not None and model is graph.model:
            given["var_names"] = list(request.names)
        with original_data(graph):
            if priors and priors.declared.changed:
                model = priors.declared.model((priors.problem.box.lower, priors.problem.box.upper))
            tree = by_nuts(model, given | dict(options))
        return self._completed(_marked(tree, priors) if priors else tree, request)


def by_nuts(model: pm.Model, options: Mapping[str, Any]) -> xr.DataTree:
    try:
        tree = pm.sample(model=model, **options)
    except pm.exceptions.SamplingError as error:
        raise ModelError(f"PyMC cannot sample the model: {error}") from None
    tree["posterior"].attrs["sampling_method"] = NUTS
    return tree


def _marked(tree: xr.DataTree, priors: Priors) -> xr.DataTree:
    if changed := sorted(priors.declared.changed):
        texts = (f"{name} ~ {priors.declared.text(name)}" for name in changed)
        tree["posterior"].attrs["replaced_priors"] = "; ".join(texts)
    return tree


def _stored_names(graph: ModelGraph, count: int) -> list[str]:
    """The free variables, and the Deterministics that are not too large."""
    variables = graph.deterministics
    shapes = [shape_of(g, graph.at_anchor) for g in graph.express(list(variables.values()))]
    small = [
        n
        for n, shape in zip(variables, shapes, strict=True)
        if count * np.prod(shape) <= _MOST_CELLS
    ]
    return [*(rv.name for rv in graph.model.free_RVs if rv in graph.substitutes), *small]
