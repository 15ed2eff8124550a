"""A first point for a marginal likelihood, or the reason why there is none."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.labels import name_of
from ppmle.optimize.box import Box
from ppmle.optimize.repair import repaired
from ppmle.problem.latent.interface import Latents
from ppmle.problem.latent.quadrature import marginal
from ppmle.problem.problem import Problem
from ppmle.problem.starts import first_point, usable_start
from ppmle.text.wording import listing

# The log of a pivot over its diagonal entry. A share of 2e-12 is what rounding leaves of zero.
_LEAST_LOG_PIVOT = -27.0


def marginal_start(problem: Problem, initvals: Mapping[Any, Any] | None) -> Vector:
    graph, space, likelihood = problem.graph, problem.space, marginal(problem)
    latents = likelihood.joint.hierarchy.latents
    if isinstance(initvals, Mapping):
        # The latents are found anew at every point, so a sampler's start for them does no harm.
        initvals = {k: v for k, v in initvals.items() if name_of(k) not in latents}
    x, chosen = first_point(space, problem.initial, problem.box, initvals)
    x = problem.box.clip(x)
    _require_full_rank(problem, x)
    if np.isfinite(likelihood.value(x)):
        return x
    # The joint density can say which data are at fault, and otherwise shows a way out.
    whole = graph.space
    joint = Problem(graph, whole, ModelLikelihood(graph), Box(*whole.box), Latents, graph.nobs)
    found = usable_start(joint, initvals)
    moved = problem.box.clip(np.concatenate([found[whole.slices[n]] for n in space.slices]))
    movable = problem.box.fixing(chosen, moved[chosen])
    if (start := repaired(likelihood, moved, movable, lambda _: 1)) is None:
        raise ModelError(
            f"No parameter values were found at which {listing(latents)} have a single mode to "
            "integrate around. Check that each has a proper distribution and that no scale in "
            "fixed= is zero, or give a start with initvals=."
        )
    return start


def _require_full_rank(problem: Problem, x: Vector) -> None:
    likelihood = marginal(problem)
    joint, held = likelihood.joint, likelihood.held
    if not likelihood.restricted.any() or (mode := likelihood.mode(x)) is None:
        return
    diagonal = mode.information[joint.plan.diagonal]
    factor = joint.factor(mode.information, held)
    with np.errstate(all="ignore"):
        pivots = None if factor is None else (factor.log_pivots - np.log(diagonal))[~held]
    # Unless the density is Gaussian, a failure to factor may be this point's alone.
    if joint.is_quadratic if pivots is None else pivots.min() < _LEAST_LOG_PIVOT:
        raise ModelError(
            f"REML needs fixed effects that the data determine, but {listing(joint.effects)} "
            "are collinear. Fit with reml=False to see which, then drop one or hold it with fixed=."
        )
