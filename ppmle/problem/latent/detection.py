"""Decides which free variables of a model are random effects."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pymc as pm
from pytensor.graph import Variable

from ppmle.errors import ModelError
from ppmle.model.data.missing import missing_names, split_variables
from ppmle.model.data.snapshot import take_snapshot
from ppmle.model.families import atoms, has_given_ends
from ppmle.model.labels import keys_of
from ppmle.model.reader import ModelGraph, read_model
from ppmle.model.roles import free_variables_in, parents
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.problem.latent import noncentred
from ppmle.problem.latent.noncentred import Candidate, Verdict
from ppmle.text.wording import listing, suggestion


def read_with_latents(
    model: pm.Model, latent: Any, likelihood: Any, bounds: Mapping[Any, Any] | None
) -> tuple[ModelGraph, list[str]]:
    """The model's joint graph and its latent variables: those named, or else those found."""
    snapshot = take_snapshot(model)

    def read(names: list[str], limits: Mapping[Any, Any] | None) -> ModelGraph:
        graph = read_model(
            model, likelihood=likelihood, bounds=limits, priors=names, snapshot=snapshot
        )
        _require_integrable(graph, names)
        return graph

    if latent is not None:
        names = _named(model, latent)
        return read(names, bounds), names
    # Bounds may name a hyperparameter, which is no parameter until its children are latent.
    delays_bounds = bool(bounds) and any(parents(model, rv) for rv in model.free_RVs)
    names, graph = [], read([], None if delays_bounds else bounds)
    while found := _more_latents(graph, names):
        names = [rv.name for rv in model.free_RVs if rv.name in {*names, *found}]
        graph = read(names, None if delays_bounds else bounds)
    return read(names, bounds) if delays_bounds else graph, names


def _named(model: pm.Model, latent: Any) -> list[str]:
    if not isinstance(latent, str | Variable) and not hasattr(latent, "__iter__"):
        raise ModelError(f"latent takes a list of the names of free variables, not {latent!r}.")
    free = [rv.name for rv in model.free_RVs]
    split, chosen = split_variables(model), set()
    for key in keys_of(latent):
        name = split[key].missing.name if key in split else key
        if name not in free:
            behind = free_variables_in(model, [model[name]]) if name in model.named_vars else []
            hint = f"It is made from {listing(rv.name for rv in behind)}." if behind else ""
            raise ModelError(
                f"latent: {name!r} is no free variable of the model. "
                + (hint or suggestion(name, free))
            )
        chosen.add(name)
    return [name for name in free if name in chosen]


def _require_integrable(graph: ModelGraph, names: list[str]) -> None:
    for name in names:
        if isinstance(graph.space.parameter(name).chart, charts.Integers):
            raise ModelError(
                f"{name} is a discrete latent variable, which can be neither integrated out nor "
                "maximised over. Sum it out in the model: pm.Mixture does that for the labels of "
                "components, and for the values that a missing category may take."
            )
        if atoms(graph.model[name]):
            raise ModelError(
                f"{name} is censored or has a point mass, so it cannot be integrated out. For a "
                "predictor with missing values, drop those rows or impute the uncensored value."
            )
    if len(names) == len(graph.space.parameters):
        raise ModelError(
            f"With {listing(names)} integrated out, no parameter is left to estimate. "
            "Name fewer variables in latent=."
        )


def _more_latents(graph: ModelGraph, known: list[str]) -> list[str]:
    """Latents among the parameters that the terms so far reach."""
    # A front end may mark a variable whose prior only looks like that of an effect.
    marked = [rv.name for rv in graph.model.free_RVs if getattr(rv.tag, "is_fixed_effect", False)]
    free = [p for p in graph.space.parameters if p.name not in [*known, *marked]]
    missing = missing_names(graph.model)
    imputed = [p.name for p in free if p.name in missing]
    centred = list(_centred(graph, free))
    if sure := imputed + [name for name, verdict, _ in centred if verdict is Verdict.LATENT]:
        return sure
    scaled = list(noncentred.vectors(graph, known))
    sure = [name for name, verdict, _ in scaled if verdict is Verdict.LATENT]
    ambiguous = [c for c in scaled if c[1] is Verdict.AMBIGUOUS] if sure else centred + scaled
    if ambiguous:
        raise _ambiguity(ambiguous, [*known, *sure])
    return sure


def _centred(graph: ModelGraph, free: list[Parameter]) -> Iterator[Candidate]:
    """Variables whose distributions hold other free variables."""
    model = graph.model
    above = {p: _hyperparameters(model, model[p.name]) for p in free}
    children = Counter(name for names in above.values() for name in names)
    for parameter, names in above.items():
        name, chart, size = parameter.name, parameter.chart, parameter.field.size
        if isinstance(chart, charts.Ordered | charts.CovarianceMatrix):
            continue
        hyper = [parent for parent in names if parent not in graph.space.slices]
        is_one_draw = size == 1 or (isinstance(chart, charts.Simplex) and len(chart.shape) == 1)
        if hyper and (not is_one_draw or any(children[parent] > 1 for parent in hyper)):
            yield name, Verdict.LATENT, hyper
        elif names and not hyper and not isinstance(chart, charts.Integers):
            is_free = noncentred.has_own_variance(graph, name, names)
            yield name, Verdict.LATENT if is_free else Verdict.AMBIGUOUS, names
        elif size >= noncentred.SEVERAL and len(ends := parents(model, model[name])) > 1:
            yield name, Verdict.AMBIGUOUS, [rv.name for rv in ends]


def _hyperparameters(model: pm.Model, rv: Variable) -> list[str]:
    """The free variables in a distribution, other than those that only say where it ends."""
    inputs = rv.owner.inputs[:-2] if has_given_ends(rv) else rv.owner.inputs
    return [parent.name for parent in free_variables_in(model, inputs)]


def _ambiguity(ambiguous: list[Candidate], sure: list[str]) -> ModelError:
    names = list(dict.fromkeys(name for name, _, _ in ambiguous))
    partners = listing(dict.fromkeys(other for _, _, others in ambiguous for other in others))
    it = "it" if len(names) == 1 else "them"
    return ModelError(
        f"The model does not show whether {listing(names)} should be integrated out: it depends "
        f"on whether the tie to {partners} describes the population or is only a prior. Pass "
        f"latent={sure + names!r} to treat {it} as random, or latent={sure!r} to estimate {it} "
        "as fixed."
    )
