"""Reads a model as its author means it: what is data, what is latent and what is estimated."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm

from ppmle.errors import ModelError
from ppmle.graph.rebuilding import building
from ppmle.model.data.snapshot import Snapshot, take_snapshot
from ppmle.model.families import is_improper
from ppmle.model.labels import keys_of, name_of, owner_of
from ppmle.model.latent.scaling import find_scalings
from ppmle.model.reader import ModelGraph, read_model
from ppmle.model.restating.censored import censored_values
from ppmle.model.restating.imputed import imputed_names, uniform_placeholder
from ppmle.model.restating.products import prior_product
from ppmle.model.restating.restated import Change, RestatedModel, restated
from ppmle.model.restating.series_starts import default_start
from ppmle.model.roles import likelihood_terms, parents
from ppmle.problem.discrete.build import has_discrete
from ppmle.problem.latent import known_scale
from ppmle.problem.latent.build import marginal_problem
from ppmle.problem.latent.detection import (
    Ambiguous,
    more_latents,
    named_latents,
    require_integrable,
)
from ppmle.problem.latent.known_scale import POPULATION_SHARE
from ppmle.problem.matrix_limits import require_small_covariances
from ppmle.problem.options import Options
from ppmle.text.wording import listing

# Finds the next change to make, given the names that it must heed.
type Restating = Callable[[pm.Model, Snapshot, Collection[str]], Change | None]
type Reading = tuple[ModelGraph, list[str]]


def read_with_latents(model: pm.Model, options: Options, summed: Sequence[str] = ()) -> Reading:
    """The model's joint graph and its latent variables: those named, or else those found.

    ``summed`` are discrete variables that are known to be latent.
    """
    source = _Source(model, take_snapshot(model), options)
    held = _held_by(options, model)
    named = None if options.latent is None else named_latents(model, options.latent)
    require_small_covariances(model, source.snapshot, named)
    if (names := named) is not None:
        source = source.with_changes(censored_values, names)
        source = source.with_changes(prior_product, {*names, *held})
        graph = source.read(names, options.bounds)
        return source.integrated(graph, names), names
    source = source.with_changes(censored_values, held).with_changes(prior_product, held)
    graph, names = _detected(source, [name for name in summed if name in source.model.named_vars])
    if options.known_scale and not options.penalty:
        if not has_discrete(graph, names):
            return _with_known_scales(source, graph, names)
        _require_no_population(source, graph, names)
    return source.integrated(graph, names), names


@dataclass(frozen=True, eq=False)
class _Source:
    """A model that is read several times, with different variables as its latents."""

    model: pm.Model
    snapshot: Snapshot
    options: Options

    def with_changes(self, find: Restating, names: Collection[str]) -> Self:
        with building():
            if not (self.options.restate and (change := find(self.model, self.snapshot, names))):
                return self
            model = restated(self.model, change)
        return replace(self, model=model, snapshot=take_snapshot(model)).with_changes(find, names)

    def read(self, latents: list[str], bounds: Mapping[Any, Any] | None) -> ModelGraph:
        model, likelihood = self.model, self.options.likelihood
        if isinstance(model, RestatedModel) and (added := model.added_terms):
            own = None if likelihood is None else [k for k in keys_of(likelihood) if k not in added]
            written = (term.name for term in likelihood_terms(model.written, own))
            # The constraint on a censored value has gone into an added term.
            likelihood = [*(name for name in written if name in model.named_vars), *added]
        graph = read_model(
            model, likelihood=likelihood, bounds=bounds, priors=latents, snapshot=self.snapshot
        )
        require_integrable(graph, latents)
        return graph

    def integrated(self, graph: ModelGraph, latents: list[str]) -> ModelGraph:
        """The graph that ``read`` gave, with the changes that only the latents call for."""
        imputed = [name for name in imputed_names(graph) if name in latents] if latents else []
        source = self.with_changes(default_start, latents)
        source = source.with_changes(uniform_placeholder, imputed)
        final = graph if source is self else source.read(latents, self.options.bounds)
        return replace(final, assumed=_assumed(graph, latents), given_terms=final.terms)

    def in_order(self, names: Collection[str]) -> list[str]:
        return [rv.name for rv in self.model.free_RVs if rv.name in names]


def _held_by(options: Options, model: pm.Model) -> set[str]:
    """The variables that ``fixed=`` or ``bounds=`` treat as parameters."""
    given = [keys for keys in (options.fixed, options.bounds) if isinstance(keys, Mapping)]
    owners = (owner_of(name_of(key), model.named_vars) for keys in given for key in keys)
    return {owner for owner in owners if owner}


def _detected(source: _Source, names: list[str]) -> Reading:
    model, bounds = source.model, source.options.bounds
    # Bounds may name a hyperparameter, which is no parameter until its children are latent.
    delays_bounds = bool(bounds) and any(parents(model, rv) for rv in model.free_RVs)
    graph = source.read(names, None if delays_bounds else bounds)
    try:
        while found := more_latents(graph, names):
            names = source.in_order([*names, *found])
            graph = source.read(names, None if delays_bounds else bounds)
    except Ambiguous as doubt:
        if not _are_populations(source, doubt):
            raise _question(source, doubt) from None
        names = doubt.sure
        graph = source.read(names, None if delays_bounds else bounds)
    return source.read(names, bounds) if delays_bounds else graph, names


def _are_populations(source: _Source, doubt: Ambiguous) -> bool:
    """Whether the rule for vectors of known scale answers the question, by integrating them out."""
    if source.options.known_scale and not source.options.penalty:
        with suppress(ModelError):
            graph = source.read(doubt.sure, source.options.bounds)
            return set(doubt.names) <= set(_with_known_scales(source, graph, doubt.sure)[1])
    return False


def _question(source: _Source, doubt: Ambiguous) -> ModelError:
    it = "it" if len(doubt.names) == 1 else "them"
    random = doubt.sure + doubt.names
    fixed = f"latent={doubt.sure!r} to estimate {it} as fixed."
    try:
        marginal_problem(source.read(random, None), random, Options())
        advice = f"Pass latent={random!r} to treat {it} as random, or {fixed}"
    except ModelError as error:
        advice = f"Pass {fixed} Treating {it} as random is not possible: {error}"
    return ModelError(
        f"The model does not show whether {listing(doubt.names)} should be integrated out: it "
        f"depends on whether the tie to {listing(doubt.partners)} describes the population or is "
        f"only a prior. {advice}"
    )


def _with_known_scales(source: _Source, graph: ModelGraph, names: list[str]) -> Reading:
    options, notes, detected = source.options, [], names
    for name in [
        p.name for p in known_scale.candidates(graph, [*names, *_held_by(options, source.model)])
    ]:
        more, share = source.in_order([*names, name]), np.nan
        # What cannot be integrated out, or is named in a restriction, stays a parameter.
        with suppress(ModelError):
            if not names:
                share = known_scale.share_if_fixed(graph, graph.space.parameter(name), options, [])
            if not share < POPULATION_SHARE:
                share, wider = np.nan, source.read(more, options.bounds)
                final = source.integrated(wider, more)
                share = known_scale.share_if_integrated(final, more, name, options)
        if share >= POPULATION_SHARE:
            graph, names = wider, more
        if not np.isnan(share):
            notes.append((name, share))
    graph = source.integrated(graph, names)
    assumed = tuple(source.in_order({*graph.assumed, *(set(names) - set(detected))}))
    lines = tuple(_note(source, names, *each) for each in notes)
    return replace(graph, assumed=assumed, remarks=lines), names


def _require_no_population(source: _Source, graph: ModelGraph, summed: list[str]) -> None:
    options = source.options
    for vector in known_scale.candidates(graph, [*summed, *_held_by(options, source.model)]):
        share = known_scale.share_if_fixed(graph, vector, options, summed)
        share = known_scale.share_by_rows(graph, vector) if np.isnan(share) else share
        if share >= POPULATION_SHARE:
            raise ModelError(
                f"The distribution of {vector.name} supplies about {share:.0%} of each value's "
                "precision, so it is a population to integrate over. That is not possible while "
                f"{listing(summed)} is summed out. Write the labels as pm.Mixture, or pass "
                f"latent={summed!r} to estimate each value, which biases the other parameters."
            )


def _note(source: _Source, latents: list[str], name: str, share: float) -> str:
    part = f"{share:.0%}" if share >= 0.01 else "under 1%"
    reading = "a prior. To integrate over it"
    if name in latents:
        reading = "a population, and the estimates assume it. To estimate each value instead"
    return (
        f"The distribution of {name} supplies {part} of a typical value's precision, so it is "
        f"taken as {reading}, pass latent={source.in_order({name} ^ set(latents))!r}."
    )


def _assumed(graph: ModelGraph, latents: list[str]) -> tuple[str, ...]:
    """The latents whose distribution no parameter sets or scales."""
    model, space = graph.model, graph.space
    known = [n for n in latents if not (parents(model, model[n]) or is_improper(model[n]))]
    if not known:
        return ()
    data = replace(graph, given_terms=tuple(t for t in graph.terms if t.name not in latents))
    scaled = {p.name for p in find_scalings(data, list(space.parameters))[0]}
    return tuple(name for name in known if name not in scaled)
