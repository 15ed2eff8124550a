"""Builds the problem of a likelihood whose discrete latents are summed out."""

from math import log10

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.likelihood.plain import require_dense_information
from ppmle.likelihood.summed import SummedLikelihood
from ppmle.model.discrete.joint import DiscreteJoint
from ppmle.model.discrete.states import MOST_CELLS, MOST_STATES
from ppmle.model.reader import ModelGraph
from ppmle.model.support import charts
from ppmle.optimize.box import Box
from ppmle.problem.discrete.latents import DiscreteLatents, Labels
from ppmle.problem.latent.build import require_not_named
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.rows.alignment import first_axis_positions
from ppmle.text.wording import listing


def has_discrete(graph: ModelGraph, latents: list[str]) -> bool:
    return any(p.name in latents for p in graph.space.with_chart(charts.Integers))


def summed_problem(graph: ModelGraph, latents: list[str], options: Options) -> Problem:
    """``graph`` holds the joint density. The problem's space lacks the latents."""
    _require_all_discrete(graph, latents)
    require_not_named(latents, options)
    for argument in ("reml", "quadrature", "penalty"):
        if getattr(options, argument):
            raise ModelError(
                f"{argument}= does not apply to a model whose latents ({listing(latents)}) are "
                "discrete, and are summed out exactly."
            )
    try:
        joint = DiscreteJoint(graph, latents)
    except IMPOSSIBLE as error:
        if isinstance(error, ModelError):
            raise
        raise ModelError(
            f"The likelihood cannot be computed with {listing(latents)} at the least values that "
            f"the model allows: {str(error).splitlines()[0]}. Check its shapes and indices."
        ) from None
    _require_small_blocks(joint)
    require_dense_information(joint.space)
    likelihood = SummedLikelihood(joint, options.backend)
    if options.weights is not None:
        likelihood = likelihood.weighted(_block_weights(joint, options.weights))
    kind = DiscreteLatents if all(latent.is_count for latent in joint.latents) else Labels
    return Problem(graph, joint.space, likelihood, Box(*joint.space.box), kind, graph.nobs, options)


def _require_all_discrete(graph: ModelGraph, latents: list[str]) -> None:
    discrete = [name for name in latents if has_discrete(graph, [name])]
    if effects := [name for name in latents if name not in discrete]:
        raise ModelError(
            f"The model has discrete latents ({listing(discrete)}) beside continuous ones "
            f"({listing(effects)}), and the two kinds cannot be integrated out together. Pass "
            f"latent={discrete!r} to estimate {listing(effects)} as fixed, or sum "
            f"{listing(discrete)} out in the model, as pm.Mixture does."
        )


def _require_small_blocks(joint: DiscreteJoint) -> None:
    blocks, names = joint.blocks, listing(joint.names)
    n_nodes = [latent.fewest_nodes for latent in joint.latents]
    if not joint.n_observed:
        raise ModelError(f"latent: no observation depends on {names}, so there is nothing to sum.")
    if joint.are_all_tied:
        raise ModelError(
            f"The {blocks.sizes.max():,} values of {names} are all tied together, as in a hidden "
            "Markov model or a choice of predictors. Discrete latents are summed out only where "
            "they fall into independent blocks. Sum them out in the model, with the forward "
            "algorithm for a chain, or sample the posterior."
        )
    if not blocks.can_hold(n_nodes):
        digits = sum(log10(n_nodes[k]) for k in blocks.owners)
        count = f"{10**digits:,.0f}" if digits < 9 else f"about 10^{digits:.0f}"
        raise ModelError(
            f"Up to {blocks.sizes.max():,} values of {names} are tied together in one block, and "
            f"summing them out would take {count} joint states for each of {blocks.n_rows:,} "
            f"rows. The limits are {MOST_STATES:,} states, and {MOST_CELLS:,} states times rows. "
            "Sum some of them out in the model, or sample the posterior."
        )


def _block_weights(joint: DiscreteJoint, weights: Vector) -> Vector:
    """A weight repeats a row with its latents, so the row must be all of their block."""
    if (rows := joint.row_of_observation) is None:
        return weights
    described = np.c_[rows, first_axis_positions(joint.graph), weights]
    if len(by_block := np.unique(described, axis=0)) > rows.max() + 1:
        raise ModelError(
            f"weights: observations that share a value of {listing(joint.names)} must lie in one "
            "row of the data and have one weight, which then counts such rows. Otherwise, repeat "
            "the observations in the data."
        )
    return by_block[:, -1]
