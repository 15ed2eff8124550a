"""Prediction intervals, which allow for the error of the estimates as well as for the noise."""

from collections.abc import Iterable

import numpy as np
from scipy.special import ndtr, ndtri_exp, stdtrit

from ppmle.arrays import Matrix, Seed, Vector
from ppmle.errors import ModelError
from ppmle.inference.intervals.wald import critical_z, wald_limits
from ppmle.inference.prediction.population import Averaged
from ppmle.inference.prediction.predictive_state import PredictiveState
from ppmle.inference.prediction.scenario import Predictand, Scenario
from ppmle.likelihood import differences
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.response.drawing import Sampler
from ppmle.model.response.means import has_one_value, is_categorical, normal_arguments
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse, is_univariate
from ppmle.optimize.box import Box
from ppmle.problem.functions.quantity import Estimates, Quantity
from ppmle.problem.latent.interface import Summand
from ppmle.problem.replication import generator

_DRAWS, _MOST_CELLS = 4000, 2**27
_MOST_DRAWS, _QUICK_CELLS = 10_000, 2**22


def prediction_limits(
    scenario: Scenario, target: Predictand, estimated: Quantity, prob: float, random_seed: Seed
) -> Matrix:
    """A row of limits for each element; NaN for a categorical response."""
    term, vantage, z = target.term, scenario.vantage, critical_z(prob)
    mean = estimated.estimates
    if term is None:
        # A Deterministic has no noise of its own, but it varies between new groups.
        averaged = target.mean if isinstance(target.mean, Averaged) else None
        if averaged is None or averaged.is_linear:
            return wald_limits(estimated, prob, averaged.spread if averaged else 0.0)
    elif is_categorical(term):
        return np.full((target.field.size, 2), np.nan)
    if isinstance(target.mean, Averaged):
        return _for_new_groups(target, target.mean, mean, vantage, z, generator(random_seed))
    assert term is not None
    if (exact := _normal(target, mean, vantage, z)) is not None:
        return exact
    if is_univariate(term):
        try:
            family = UnivariateResponse(term, target.graph.space)
            return np.column_stack([_calibrated(family, vantage, side) for side in (-z, z)])
        except NotExact:
            pass
    return _simulated(target, vantage, z, generator(random_seed))


def _normal(
    target: Predictand, mean: Estimates, vantage: PredictiveState, z: float
) -> Matrix | None:
    """Closed forms for a normal response: Student's interval wherever least squares has it."""
    assert target.term is not None
    if (parts := normal_arguments(target.term)) is None:
        return None
    centre, sd = (GraphFunction(part, target.graph.space) for part in parts)
    noise = np.broadcast_to(sd.array(vantage.point), target.field.shape).ravel()
    spread = np.hypot(noise, mean.se)
    if vantage.is_conditional:
        return mean.value[:, None] + np.outer(spread, [-z, z])
    own = sd.columns[vantage.root[sd.columns].any(axis=1)]
    n, df = vantage.residual_df or (0, 0)
    if df < 1 or not has_one_value(parts[1]) or own.size != 1 or own[0] in centre.columns:
        return None
    return mean.value[:, None] + np.outer(spread * np.sqrt(n / df), stdtrit(df, ndtr([-z, z])))


def _for_new_groups(
    target: Predictand,
    averaged: Averaged,
    mean: Estimates,
    vantage: PredictiveState,
    z: float,
    rng: np.random.Generator,
) -> Matrix:
    """A closed form where the response is still normal over the effects, and otherwise draws."""
    population, space = averaged.population, target.graph.space
    if (parts := target.term and normal_arguments(target.term)) and averaged.is_linear:
        sd = GraphFunction(parts[1], space)
        if not population.is_fresh[sd.columns].any():
            noise = np.broadcast_to(
                sd.array(population.embedded(vantage.point)), target.field.shape
            )
            spread = np.sqrt(noise.ravel() ** 2 + averaged.spread**2 + mean.se**2)
            return mean.value[:, None] + np.outer(spread, [-z, z])
    box, root = Box(*space.box), np.nan_to_num(vantage.root)
    centre = population.embedded(vantage.point)

    def point() -> Vector:
        drawn = population.embedded(
            vantage.point + root @ rng.standard_normal(root.shape[1]),
            rng.standard_normal(np.count_nonzero(population.is_fresh)),
        )
        # On a log scale, the draws of a small and uncertain variance would be enormous.
        return np.clip(drawn, *(centre + 0.999 * (end - centre) for end in (box.lower, box.upper)))

    count = int(np.clip(_QUICK_CELLS // max(target.field.size, space.size), _DRAWS, _MOST_DRAWS))
    return _quantiles(target, (point() for _ in range(count)), z, rng)


def _calibrated(family: UnivariateResponse, vantage: PredictiveState, z: float) -> Vector:
    """The normal score of a new value has variance 1 + v, where v is that of its estimate."""
    distributions = family.at(vantage.point)
    plug_in = distributions.quantile(np.full(family.term.n_rows, ndtr(z)))
    # A lower limit is missed by what lies below it.
    score = _NormalScore(family, np.nan_to_num(plug_in) - (distributions.is_discrete and z < 0))
    variance = vantage.variance(Summand(score, family.term.logp, family.space))
    return distributions.quantile(ndtr(np.clip(z * np.sqrt(1 + variance), -37, 8)))


class _NormalScore(VectorFunction):
    """Φ⁻¹(F(y)) in each row, as a function of the parameters."""

    def __init__(self, family: UnivariateResponse, y: Vector) -> None:
        self._family, self._y = family, y

    def value(self, x: Vector) -> Vector:
        below, above = self._family.at(x).log_tails(self._y)
        return np.where(below < above, ndtri_exp(below), -ndtri_exp(above))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        """The directions are about one standard error long."""
        here = self.value(x)
        value = differences.restricted(self.value, Box(*self._family.space.box).contains, here.size)
        slopes = differences.jacobian(
            value, x, directions, differences.STEP, differences.FIRST_ORDER, here
        )
        return np.where(np.isfinite(slopes), slopes, 0.0)


def _simulated(
    target: Predictand, vantage: PredictiveState, z: float, rng: np.random.Generator
) -> Matrix:
    """Responses drawn at parameters that are drawn from the normal approximation."""
    x, box = vantage.point, Box(*target.graph.space.box)
    with np.errstate(all="ignore"):
        root = np.nan_to_num(vantage.root / box.slopes(x)[0][:, None], posinf=0.0, neginf=0.0)
    points = box.constrain(
        box.unconstrain(x) + rng.standard_normal((_DRAWS, root.shape[1])) @ root.T
    )
    return _quantiles(target, points, z, rng)


def _quantiles(
    target: Predictand, points: Iterable[Vector], z: float, rng: np.random.Generator
) -> Matrix:
    """Those of one response drawn at each point, or of a Deterministic's values there."""
    if _DRAWS * target.field.size > _MOST_CELLS:
        raise ModelError(
            f"Prediction intervals of {target.field.name} have to be simulated, which is limited "
            f"to {_MOST_CELLS // _DRAWS:,} values at a time. Pass fewer rows, or pi_prob=None."
        )
    if (term := target.term) is None:
        drawn = [target.given.value(point) for point in points]
    else:
        sampler = Sampler(target.graph, terms=[term])
        drawn = [sampler.draw(point, rng)[term.observed].ravel() for point in points]
    return np.quantile(drawn, ndtr([-z, z]), axis=0, method="inverted_cdf").T
