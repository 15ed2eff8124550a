"""Decides which free variables of a model are random effects."""

from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import Any

import pymc as pm
from pytensor.graph import Variable

from ppmle.errors import ModelError
from ppmle.graph.analysis.shapes import shape_of
from ppmle.graph.named_dims import as_tensors
from ppmle.model.data.missing import missing_names, split_variables
from ppmle.model.families import atoms, covariance_order, has_given_ends, is_improper
from ppmle.model.labels import keys_of
from ppmle.model.latent.standard_forms import scale_of
from ppmle.model.reader import ModelGraph
from ppmle.model.restating.imputed import has_density_from_potential, imputed_names
from ppmle.model.roles import free_variables_in, parents
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.problem.latent import noncentred
from ppmle.problem.latent.noncentred import Candidate, Verdict
from ppmle.text.wording import listing, suggestion


class Ambiguous(Exception):
    """The model does not show whether ``names`` are latent, as those that are ``sure`` are."""

    def __init__(self, candidates: list[Candidate], sure: list[str]) -> None:
        self.names = list(dict.fromkeys(name for name, _, _ in candidates))
        self.partners = list(dict.fromkeys(other for *_, others in candidates for other in others))
        self.sure = sure


def named_latents(model: pm.Model, latent: Any) -> list[str]:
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


def require_integrable(graph: ModelGraph, names: list[str]) -> None:
    for name in names:
        is_discrete = isinstance(graph.space.parameter(name).chart, charts.Integers)
        if not is_discrete and atoms(graph.model[name]):
            raise ModelError(
                f"{name} is censored or has a point mass, so it cannot be integrated out. For a "
                "predictor with missing values, drop those rows or impute the uncensored value."
            )
    if len(names) == len(graph.space.parameters):
        raise ModelError(
            f"With {listing(names)} integrated out, no parameter is left to estimate. "
            "Name fewer variables in latent=."
        )


def more_latents(graph: ModelGraph, known: list[str]) -> list[str]:
    """Latents among the parameters that the terms so far reach."""
    # A front end may mark a variable whose prior only looks like that of an effect.
    marked = [rv.name for rv in graph.model.free_RVs if getattr(rv.tag, "is_fixed_effect", False)]
    free = [p for p in graph.space.parameters if p.name not in [*known, *marked]]
    missing = {*missing_names(graph.model), *_imputed_by_hand(graph, known)}
    imputed = [p.name for p in free if p.name in missing]
    centred = list(_centred(graph, free))
    if sure := imputed + [name for name, verdict, _ in centred if verdict is Verdict.LATENT]:
        return sure
    scaled = list(noncentred.vectors(graph, known))
    sure = [name for name, verdict, _ in scaled if verdict is Verdict.LATENT]
    ambiguous = [c for c in scaled if c[1] is Verdict.AMBIGUOUS] if sure else centred + scaled
    if ambiguous:
        raise Ambiguous(ambiguous, [*known, *sure])
    return sure


def _imputed_by_hand(graph: ModelGraph, known: list[str]) -> Iterator[str]:
    model = graph.model
    for name in (name for name in imputed_names(graph) if name not in known):
        if not is_improper(model[name]) or has_density_from_potential(model, model[name]):
            yield name
        elif graph.space.layout[name].size > 1:
            raise ModelError(
                f"{name} fills gaps in a predictor, but has no distribution to integrate over. "
                "Give it the one that the observed values follow, or drop those rows. "
                f"latent={known!r} estimates each gap as a parameter, which biases the others."
            )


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
        if _has_own_hyperparameters(graph, parameter, [p for p in hyper if children[p] == 1]):
            continue
        is_one_draw = size == 1 or (isinstance(chart, charts.Simplex) and len(chart.shape) == 1)
        if hyper and (not is_one_draw or any(children[parent] > 1 for parent in hyper)):
            yield name, Verdict.LATENT, hyper
        elif names and not hyper and not isinstance(chart, charts.Integers):
            is_free = noncentred.has_own_variance(graph, name, names)
            yield name, Verdict.LATENT if is_free else Verdict.AMBIGUOUS, names
        elif size >= noncentred.SEVERAL and len(ends := parents(model, model[name])) > 1:
            yield name, Verdict.AMBIGUOUS, [rv.name for rv in ends]


def _has_own_hyperparameters(graph: ModelGraph, vector: Parameter, hyper: list[str]) -> bool:
    """Whether it is one draw from a covariance, or has a scale for each value, as a horseshoe."""
    model, size = graph.model, vector.field.size
    if size == 1 or not isinstance(vector.chart, charts.Interval):
        return False
    scale = scale_of(model[vector.name])
    scales = [] if scale is None else free_variables_in(model, [scale])
    for parent in (model[name] for name in hyper):
        shape = shape_of(as_tensors([graph.substitutes[parent]])[0], graph.at_anchor)
        is_local = parent in scales and prod(shape) == size
        if is_local or covariance_order(parent, shape) == size:
            return True
    return False


def _hyperparameters(model: pm.Model, rv: Variable) -> list[str]:
    """The free variables in a distribution, other than those that only say where it ends."""
    inputs = rv.owner.inputs[:-2] if has_given_ends(rv) else rv.owner.inputs
    return [parent.name for parent in free_variables_in(model, inputs)]
