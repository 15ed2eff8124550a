"""The mean of a response as a graph, and the range that it must lie in."""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.discrete import DiscreteUniformRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.moments.means import mean as known_mean
from pymc.distributions.multivariate import DirichletMultinomialRV, MvStudentTRV
from pymc.distributions.truncated import TruncatedRV
from pymc.exceptions import UndefinedMomentException
from pymc.logprob.transforms import LogOddsTransform, LogTransform
from pytensor.graph import Apply, Variable
from pytensor.scalar import Log, Sigmoid, Sub
from pytensor.tensor.random import basic

from ppmle.errors import ModelError
from ppmle.graph.analysis.nodes import operands, unpadded
from ppmle.graph.analysis.ranges import Range, hull, overlap, value_range
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.model import families
from ppmle.model.reader import ModelGraph
from ppmle.model.support.quantity_ranges import quantity_range
from ppmle.model.terms import Term, evaluable

_SHARES = (basic.BernoulliRV, basic.CategoricalRV, basic.DirichletRV)
_OUT_OF_N = (basic.BinomialRV, basic.BetaBinomialRV, basic.MultinomialRV, DirichletMultinomialRV)


def is_categorical(term: Term) -> bool:
    rv = term.distribution
    return rv is not None and isinstance(rv.owner.op, basic.CategoricalRV)


def normal_arguments(term: Term) -> list[Variable] | None:
    """The mean and standard deviation of a plain normal response."""
    if term.distribution is None or type(term.distribution.owner.op) is not basic.NormalRV:
        return None
    return stabilise(families.arguments(term.distribution))


def mean_graph(term: Term) -> Variable | None:
    """NaN where no mean exists, and None where there is no formula for it.

    For a categorical response it is the probability of each category, along a last axis.
    """
    try:
        return evaluable(term.name, [_formula(term.distribution, term.observed_shape)])[0]
    except UndefinedMomentException:
        is_bare = term.distribution is not None and not families.components(term.distribution)
        return pt.full(term.observed_shape, np.nan) if is_bare else None
    except (NotImplementedError, ModelError):
        return None


def mean_range(graph: ModelGraph, distribution: Variable) -> Range:
    """What the support and the form of the mean leave for it, whatever the data."""
    try:
        return overlap(support(distribution), quantity_range(graph, _formula(distribution, ())))
    except (UndefinedMomentException, NotImplementedError):
        return support(distribution)


def support(distribution: Variable) -> Range:
    """The values that it can take at any arguments."""
    return hull(*(_support(leaf) for leaf in families.leaves(distribution)))


def trials_of(term: Term) -> Variable | None:
    """How many trials there are, if the response counts their outcomes."""
    rv = term.distribution
    is_count = rv is not None and isinstance(rv.owner.op, _OUT_OF_N)
    return families.arguments(rv)[0] if is_count else None


def mean_limits(term: Term) -> tuple[list[Variable], list[Variable]]:
    """The arguments that the mean cannot fall below, and those that it cannot exceed."""
    assert term.distribution is not None
    op, arguments = term.distribution.owner.op, families.arguments(term.distribution)
    if isinstance(op, CensoredRV | TruncatedRV | TruncatedNormalRV):
        return [arguments[-2]], [arguments[-1]]
    return [], [pt.shape_padright(arguments[0], op.ndim_supp)] if isinstance(op, _OUT_OF_N) else []


def _formula(distribution: Variable, shape: tuple[int, ...]) -> Variable:
    op, arguments = distribution.owner.op, families.arguments(distribution)
    if isinstance(op, basic.CategoricalRV):
        return arguments[0] + pt.zeros((*shape, 1))
    if isinstance(op, CensoredRV) and type(distribution.owner.inputs[0].owner.op) is basic.NormalRV:
        return _censored_normal(*arguments) + pt.zeros(shape)
    mean = known_mean(*rebuild([distribution], _as_poisson))
    for leaf in families.leaves(distribution):
        if isinstance(leaf.owner.op, basic.StudentTRV | MvStudentTRV):
            nu = families.arguments(leaf)[0]
            mean = pt.switch(nu > 1 if nu.ndim == mean.ndim else pt.all(nu > 1), mean, np.nan)
    return mean + pt.zeros(shape)


def _as_poisson(node: Apply) -> list[Variable] | None:
    """For a negative binomial that was given its mean, which n (1 - p) / p loses as n grows."""
    if not isinstance(node.op, basic.NegBinomialRV):
        return None
    rng, size, n, p = map(unpadded, node.inputs)
    sides = [x for logit in operands(p, Sigmoid) for x in operands(logit, Sub)]
    logged = [x for side in sides for x in operands(unpadded(side), Log)]
    is_given = len(logged) == 2 and unpadded(logged[0]) is n
    return basic.poisson.make_node(rng, size, logged[1]).outputs if is_given else None


def _censored_normal(mu: Variable, sigma: Variable, lower: Variable, upper: Variable) -> Variable:
    def beyond(gap: Variable, is_open: Variable) -> Variable:
        """E[(gap + σZ)⁺]."""
        z = pt.switch(is_open, 0.0, gap) / sigma
        excess = z * pt.erfc(-z / np.sqrt(2)) / 2 + pt.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        return pt.switch(is_open, 0.0, sigma * excess)

    no_lower, no_upper = pt.isinf(lower), pt.isinf(upper)
    # Far below its limit the mean is the limit and a small excess, so that is how it is summed.
    floored = pt.switch(no_lower, mu, lower + beyond(mu - lower, no_lower))
    return floored - beyond(mu - upper, no_upper)


def _support(leaf: Variable) -> Range:
    """The bounds of its family, which hold at any arguments, unlike those of ``prior_bounds``."""
    op = leaf.owner.op
    if isinstance(op, DiracDeltaRV):
        return value_range(leaf.owner.inputs[-1])
    if isinstance(op, _SHARES):
        return 0.0, 1.0
    if families.is_user_defined(op) or isinstance(op, DiscreteUniformRV):
        return -np.inf, np.inf
    if isinstance(op, TruncatedRV):
        return _support(families.untruncated(leaf))
    transform = transforms._default_transform(op, leaf)
    if isinstance(transform, LogOddsTransform):
        return 0.0, 1.0
    is_positive = isinstance(transform, LogTransform) or families.is_discrete(leaf)
    return 0.0 if is_positive else -np.inf, np.inf
