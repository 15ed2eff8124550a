"""Other distributions for variables that are no parameters of the fit, which need a new fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pymc.distributions import transforms

from ppmle.errors import ModelError
from ppmle.fitting.fit import maximised
from ppmle.fitting.result import Fit
from ppmle.model.copying import FreeVariable, copied_model
from ppmle.model.data.original import original_data
from ppmle.model.data.snapshot import take_snapshot
from ppmle.model.families import is_discrete, is_random
from ppmle.model.labels import name_of
from ppmle.model.priors.given import fitted_to, read_prior
from ppmle.model.reader import ModelGraph
from ppmle.model.roles import free_variables_in
from ppmle.problem.build import build_problem
from ppmle.problem.starts import Starts


def refitted(fit: Fit, priors: Any) -> tuple[Fit, Any]:
    """The fit under those of the priors that change the model, and the others.

    They are for a latent whose distribution the fit assumes, or for a factor of a product.
    """
    if not (isinstance(priors, Mapping) and priors and fit.has_model):
        return fit, priors
    problem = fit.require_model("Another prior")[0]
    graph, model = problem.graph, problem.graph.written
    factors = [rv.name for rv in model.free_RVs if rv.name not in graph.model.named_vars]
    own = {key: name_of(key) for key in priors if name_of(key) in (*graph.assumed, *factors)}
    if not own:
        return fit, priors
    with original_data(graph):
        declared = {model[name]: _declared(graph, name, priors[key]) for key, name in own.items()}
        latent = problem.latents.names
        other = build_problem(
            copied_model(model, declared), replace(problem.options, latent=latent)
        )
    other = replace(other, settings=problem.settings)
    rest = {key: prior for key, prior in priors.items() if key not in own}
    return maximised(other, Starts(random_seed=fit.random_seed), progressbar=False), rest


def _declared(graph: ModelGraph, name: str, given: Any) -> FreeVariable:
    model = graph.written
    shape = take_snapshot(model).starts[model[name]].shape
    prior = fitted_to(graph, name, read_prior(graph, name, given), shape)
    if not is_random(prior) or is_discrete(prior) != is_discrete(model[name]):
        kind = "discrete" if is_discrete(model[name]) else "continuous"
        raise ModelError(f"priors: {name} needs one {kind} distribution, made by its .dist().")
    if name in graph.assumed and free_variables_in(model, prior.owner.inputs):
        raise ModelError(
            f"priors: the distribution of {name} is part of the likelihood, so one that involves "
            "other variables makes another model. Declare that, and compare the two models."
        )
    # Declaring it gives it a name, which the user's own object must not get.
    rv = prior.owner.clone().outputs[prior.index]
    return FreeVariable(name, rv, transforms._default_transform(rv.owner.op, rv))
