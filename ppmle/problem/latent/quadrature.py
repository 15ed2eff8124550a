"""Which rules of quadrature a marginal likelihood can have."""

from dataclasses import replace

from ppmle.errors import ModelError
from ppmle.likelihood.marginal import legendre
from ppmle.likelihood.marginal.joint import LARGEST_GRID, Joint
from ppmle.likelihood.marginal.marginal import MOST_NODES, MarginalLikelihood, Rule, has_grid
from ppmle.likelihood.marginal.stacks import SMALL_BLOCK
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# A rule's error has two measures: the shift of the estimates, in standard errors, and that of the
# log-likelihood. An error of this size could change a conclusion.
MATERIAL_SHIFT, MATERIAL_LOGLIK = 0.1, 1.0
# For each size of block, the rules that are tried in turn: each checks the one before.
_POINTS_TRIED = {1: (9, 21, 45, 91), 2: (5, 9, 15, 25), 3: (3, 5, 9), 4: (3, 5, 7)}
_POINTS_FOR_LEAVES = (9, 21, 45)


def marginal(problem: Problem) -> MarginalLikelihood:
    """The likelihood of a problem whose latents are ``RandomEffects``."""
    assert isinstance(problem.likelihood, MarginalLikelihood)
    return problem.likelihood


def finer_rules(joint: Joint) -> tuple[int, ...]:
    """The rules finer than Laplace's that are chosen unasked, in order."""
    if joint.leaves:
        return _POINTS_FOR_LEAVES
    return () if joint.effects else _POINTS_TRIED.get(joint.largest_block, ())


def is_tied(joint: Joint) -> bool:
    """Whether the blocks are too large for any rule that is chosen unasked to be a full grid."""
    return joint.largest_block > LARGEST_GRID or bool(joint.effects)


def allows_legendre(joint: Joint) -> bool:
    """Whether the effects can have the rule that holds at any variance."""
    return joint.largest_block == 1 and not joint.effects


def checked_rule(joint: Joint, rule: Rule) -> Rule:
    """Laplace's where that is exact, and otherwise the rule, if these effects allow it."""
    if joint.is_quadratic or not joint.hierarchy.latents:
        return 1
    if rule == legendre.RULE:
        if not allows_legendre(joint):
            raise ModelError(
                f"quadrature={rule!r} needs a single effect in each group, and reml=False."
            )
        return rule
    points, size = int(rule), joint.largest_block
    if points > 1 and joint.effects:
        raise ModelError(
            "reml=True ties all the groups together through the fixed effects, so it cannot be "
            "combined with quadrature above 1."
        )
    if points > 1 and not (has_grid(joint, points) or joint.leaves):
        most = int(MOST_NODES ** (1 / size)) if size <= SMALL_BLOCK else 1
        raise ModelError(
            f"quadrature={points} needs effects that fall into small independent blocks, but "
            f"{size:,} values of {listing(joint.hierarchy.latents)} are tied together. The most "
            f"for this model is quadrature={most}; 1 is the Laplace approximation."
        )
    return points


def with_rule(problem: Problem, rule: Rule) -> Problem:
    """The problem as if ``quadrature=rule`` had been given."""
    likelihood = marginal(problem)
    return replace(
        problem,
        likelihood=likelihood.with_points(checked_rule(likelihood.joint, rule)),
        options=replace(problem.options, quadrature=rule),
        approximation_error=None,
    )
