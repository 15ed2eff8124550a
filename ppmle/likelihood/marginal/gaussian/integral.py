"""The integral of a Gaussian joint density, from cross-products that were taken once."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from ppmle.arrays import EPSILON, Mask, Vector
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.likelihood.marginal.elimination import SparseCholesky
from ppmle.likelihood.marginal.gaussian.residuals import ResidualsAt
from ppmle.likelihood.marginal.gaussian.squares import Coefficients, SumOfSquares
from ppmle.likelihood.marginal.integrals import Laplace, log_volumes
from ppmle.likelihood.marginal.joint import Joint, Mode

# One step reaches the mode but for rounding, and others remove that, until one is this share of the
# residuals' length.
_MOST_STEPS, _CONVERGED = 4, 1e-8
_ROUNDING = 4 * EPSILON  # That of the ratios of scales which have all been multiplied alike.


@dataclass(eq=False)
class _Factored:
    """The information in the latents. ``of_mode`` lacks the fixed effects that REML adds."""

    owner: "GaussianIntegrals"
    products: Vector
    precisions: Vector
    of_mode: SparseCholesky
    factor: SparseCholesky

    @cached_property
    def log_volume(self) -> float:
        return float(log_volumes(self.factor, self.owner.held).sum())

    @cached_property
    def traces(self) -> Vector:
        plan, held, inverse = self.owner.joint.plan, self.owner.held, self.factor.inverse
        if held.any():
            inverse = np.where(plan.by_slot(held), 0.0, inverse)
        return self.owner.squares.traces(inverse)


class GaussianIntegrals:
    """A change in the fixed effects, or in all scales alike, needs no new factor."""

    def __init__(self, joint: Joint, squares: SumOfSquares, held: Mask) -> None:
        self.joint, self.squares, self.held = joint, squares, held
        # A factor is kept for as long as some integral has it.
        self._in_use = WeakValueDictionary[bytes, _Factored]()

    def __reduce__(self) -> tuple[type, tuple[Joint, SumOfSquares, Mask]]:
        return GaussianIntegrals, (self.joint, self.squares, self.held)

    def at(self, x: Vector) -> "Gaussian | None":
        """None where the density is not finite, or the mode is lost in rounding."""
        try:
            joint, at = self.joint, self.squares.coefficients(x)
        except IMPOSSIBLE:
            return None
        if not np.isfinite(at.rest + at.monomials.sum()) or not (
            factored := self._factored(at.monomials)
        ):
            return None
        u = np.concatenate([x[joint.given], np.zeros(joint.hierarchy.start.size), [1.0]])
        terms = [ResidualsAt(own, at.monomials) for own in self.squares.residuals]
        pairs, step = [(term, term.values(u)) for term in terms], np.zeros(u.size)
        for count in range(_MOST_STEPS):
            slope = np.where(joint.is_given, 0.0, _latent_gradient(pairs, u.size))
            step[:-1] = factored.of_mode.solve(slope)
            u += step
            # Made anew, the residuals would have rounding errors that no step had fitted.
            pairs = [(term, own + term.values(step)) for term, own in pairs]
            found = Gaussian(self, x.copy(), at, factored, u, pairs)
            if count and step[:-1] @ slope < _CONVERGED**2 * (1 + found.sum_of_squares):
                is_lost = joint.is_lost_in_rounding(u[:-1], step[:-1], factored.precisions)
                return None if is_lost else found
        return None

    def _factored(self, monomials: Vector) -> _Factored | None:
        joint, products = self.joint, self.squares.products(monomials)
        for known in self._in_use.values():
            if (np.abs(products - known.products) <= _ROUNDING * np.abs(products)).all():
                return known
        information = self.squares.information(products)
        of_mode = factor = joint.factor(information, joint.is_given)
        if (self.held != joint.is_given).any():
            factor = joint.factor(information, self.held)
        if not (of_mode and factor):
            return None
        found = _Factored(self, products, information[joint.plan.diagonal], of_mode, factor)
        self._in_use[products.tobytes()] = found
        return found


@dataclass(eq=False)
class Gaussian:
    """Laplace's formula, which is exact here. ``_padded`` is the mode, followed by 1."""

    _owner: GaussianIntegrals
    _x: Vector
    _at: Coefficients
    _factored: _Factored
    _padded: Vector
    _residuals: list[tuple[ResidualsAt, Vector]]

    @property
    def u(self) -> Vector:
        return self._padded[:-1]

    @property
    def rounding(self) -> float:
        return self._factored.of_mode.rounding

    @cached_property
    def sum_of_squares(self) -> float:
        return sum(float(np.square(own).sum()) for _, own in self._residuals)

    @property
    def value(self) -> float:
        return self._at.rest - self.sum_of_squares / 2 + self._factored.log_volume

    @cached_property
    def score(self) -> Vector:
        """The information does not move with the mode, so the mode's own movement adds nothing."""
        return self._score(-self._factored.traces, by_rest=1.0)

    @property
    def score_of_squares(self) -> Vector:
        """The part of the score that comes from the sum of squares alone."""
        return self._score(np.zeros(self._factored.products.size), by_rest=0.0)

    def _score(self, by_product: Vector, by_rest: float) -> Vector:
        joint, squares = self._owner.joint, self._owner.squares
        by_monomial = np.zeros(self._at.monomials.size)
        for term, own in self._residuals:
            term.add_monomial_slopes(own, self._padded, by_monomial)
        score = squares.gradient(self._x, self._at, by_monomial, by_product, by_rest)
        if joint.effects:
            gradient = _latent_gradient(self._residuals, self._padded.size)
            score[joint.given] += gradient[joint.is_given]
        return score

    @cached_property
    def mode(self) -> Mode:
        joint = self._owner.joint
        terms = [term.at(self._x) for term in joint.terms]
        return Mode(self.u, *joint.expand(terms, self.u), self._factored.of_mode, terms)

    @cached_property
    def clusters(self) -> Vector:
        owner = self._owner
        return Laplace(owner.joint, self.mode, None, self._factored.factor, owner.held).clusters


def _latent_gradient(residuals: list[tuple[ResidualsAt, Vector]], padded_size: int) -> Vector:
    gradient = np.zeros(padded_size)
    for term, own in residuals:
        if own.any():
            term.add_slopes(own, gradient)
    return gradient[:-1]
