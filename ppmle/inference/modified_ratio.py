"""The likelihood ratio, modified so that its null distribution holds in small samples.

For one restriction that is Barndorff-Nielsen's r*, and for several a Bartlett-type correction. Both
need derivatives in the sample space, for which Skovgaard (1996, 2001) puts covariances of scores.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ppmle.arrays import Matrix, Vector, axes_of, unit_rows
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.likelihood.expectation import empirical_covariances
from ppmle.likelihood.protocol import Covariances, Expansion
from ppmle.likelihood.vector_function import Stacked, VectorFunction
from ppmle.model.response.quadrature import NotExact
from ppmle.optimize.refit import other_maxima
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem

# With so many independent rows for each parameter, r* moves a limit by about 1% of the width.
_MANY_ROWS = 100
_FEWEST_ROWS = 2  # With fewer for each parameter, the observed rows cannot stand for expectations.
# In standard errors. A restricted maximum that a Newton step would move further is held by an edge.
_STATIONARY = 0.02
# In log-likelihood. Another maximum this near bends the profile within reach of an interval.
_RIVAL = 10.0
_SAME_COVARIANCE = 1e-9  # As a share of the information: what rounding leaves of no difference.
_MOST_INFLATION = 1e6  # Of a variance, by collinearity. It leaves ten digits of the information.
AT_AN_EDGE = "the profile meets an edge or a limit there"
_NO_EXPECTATIONS = "there are too few independent rows or groups to adjust it by"


class DoesNotApply(Exception):
    """The likelihood is not regular enough here. The message is a clause that says why."""


class _Restricted(NamedTuple):
    point: Vector
    deviance: float
    # Directions that keep the fit's own equalities; and those that keep the restriction as well, as
    # mixes of the first in which the information is the identity.
    tangents: Matrix
    nuisance: Matrix


def modified_ratio(fit: Fit) -> "ModifiedRatio":
    """Raises ``DoesNotApply``."""
    if reason := why_not_modified(fit):
        raise DoesNotApply(reason)
    found = ModifiedRatio(*fit.require_model("An adjustment"))
    if not (np.isfinite(found.information).all() and np.linalg.eigvalsh(found.information)[0] > 0):
        raise DoesNotApply(_NO_EXPECTATIONS)
    return found


def why_not_modified(fit: Fit) -> str | None:
    """A reason that is plain from the fit, if there is one."""
    problem, solution = fit.require_model("An adjustment")
    if not solution.is_smooth or solution.jumping.size:
        return "the likelihood has a kink or a step"
    if solution.runs_away:
        return "an estimate is infinite, as under separation"
    if solution.is_on_boundary:
        return "the estimate is on an edge"
    if not solution.is_regular:
        return "the likelihood has no single finite maximum"
    if problem.is_mixture:
        return "a mixture's likelihood is not regular"
    if any(
        peak.loglik > solution.loglik - _RIVAL for peak in other_maxima(problem.objective, solution)
    ):
        return "the likelihood has a second maximum"
    if problem.options.penalty:
        return "the likelihood is penalised"
    if not problem.has_rows or _n_independent(problem) >= _MANY_ROWS * fit.n_params:
        return "there are so many rows for each parameter that no adjustment could matter"
    return None


def _n_independent(problem: Problem) -> int:
    """The observations, or the groups of them that share random effects."""
    rows = problem.likelihood.row_of_observation
    return problem.nobs or 0 if rows is None else int(rows.max()) + 1


@dataclass(frozen=True, eq=False)
class ModifiedRatio:
    """Everything is along the fit's covariance factor, where the observed information is 1."""

    problem: Problem
    solution: Solution

    @cached_property
    def information(self) -> Matrix:
        """The expected information at the estimate."""
        return self._covariances(self.solution.point, self.solution.cov_factor)[:, 1:]

    def root(self, held: VectorFunction, x: Vector) -> tuple[float, float]:
        """The unsigned root r, and what r* adds to it, where ``x`` is the maximum with one held."""
        at = self._restricted(held, x)
        if at.nuisance.shape[1] != len(self.information) - 1:
            raise DoesNotApply(AT_AN_EDGE)
        if self._is_canonical:
            fall = self._covariances(at.point, at.tangents[:, :0])
            both = np.hstack([fall, self.information @ at.nuisance])
        else:
            both = self._covariances(at.point, at.tangents @ at.nuisance)
        root = np.sqrt(at.deviance)
        with np.errstate(all="ignore"):
            shift = (np.linalg.slogdet(both)[1] - self._log_determinant - np.log(root)) / root
        return root, _finite(shift)

    @np.errstate(all="ignore")
    def deviance(self, held: VectorFunction, x: Vector) -> float:
        """Skovgaard's w*, where ``x`` is the maximum with several held."""
        at, here = self._restricted(held, x), self.information
        both = self._covariances(at.point, at.tangents)
        fall, mixed, w = both[:, 0], both[:, 1:], at.deviance
        there = ModifiedRatio(self.problem, Solution.regular(at.point, np.nan, at.tangents))
        score = self.problem.likelihood.score(at.point)[self.problem.box.free]
        score = score @ at.tangents[self.problem.box.free]
        # The observed information that the restricted point would have, were it the top.
        moved = there.information @ np.linalg.solve(mixed, np.linalg.solve(here, mixed))
        first, second, third, fourth = (
            np.linalg.slogdet(matrix)[1]
            for matrix in (here, there.information, mixed, at.nuisance.T @ moved @ at.nuisance)
        )
        count = score.size - at.nuisance.shape[1]
        log_gamma = (first + second - fourth) / 2 - third
        log_gamma += count / 2 * np.log(score @ np.linalg.solve(moved, score) / w)
        log_gamma += np.log(w / (score @ np.linalg.solve(mixed, fall)))
        # Past its zero the square would rise again as the ratio falls.
        return w * max(1 - _finite(log_gamma) / w, 0.0) ** 2

    @cached_property
    def _log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.information)[1])

    @cached_property
    def _is_canonical(self) -> bool:
        """Whether the score's covariance with that at any other point is the information.

        So it is if the two differ by a constant, as in a logit. One arbitrary point shows that.
        """
        if self.problem.conditions.equalities:
            return False
        x, factor = self.solution.point, self.solution.cov_factor
        move, probe = unit_rows(np.random.default_rng(0).normal(size=(2, factor.shape[1])))
        with suppress(DoesNotApply), np.errstate(all="ignore"):
            if self.problem.box.contains(other := x + factor @ move):
                found = self._covariances(other, factor @ probe[:, None])[:, 1]
                return bool(np.linalg.norm(found - self.information @ probe) < _SAME_COVARIANCE)
        return False

    @cached_property
    def _is_well_conditioned(self) -> bool:
        """Whether the information keeps enough digits if it is summed first, and then projected."""
        likelihood, solution = self.problem.likelihood, self.solution
        if not (likelihood.has_exact_information and self.problem.box.free.all()):
            return False
        inflation = likelihood.expand(solution.point).information.diagonal() * solution.se**2
        return bool(inflation.max() < _MOST_INFLATION)

    def _expanded(self, x: Vector, along: Matrix) -> Expansion:
        """To project every row costs twice as much as their sum."""
        if not self._is_well_conditioned:
            return self.problem.likelihood.expand(x, along)
        value, score, information = self.problem.likelihood.expand(x)
        return Expansion(value, score @ along, along.T @ information @ along)

    def _covariances(self, other: Vector, directions: Matrix) -> Matrix:
        try:
            return np.sum([term(other, directions) for term in self._terms], axis=0)
        except NotExact:
            raise DoesNotApply(_NO_EXPECTATIONS) from None

    @cached_property
    def _terms(self) -> list[Covariances]:
        x, basis = self.solution.point, self.solution.cov_factor
        likelihood = self.problem.likelihood
        with suppress(NotExact):
            terms = [
                term.covariances(x, basis, counts) for term, counts in likelihood.expectations()
            ]
            if all(np.isfinite(term(x, basis[:, :0])).all() for term in terms):
                return terms
        with suppress(ModelError):
            if likelihood.pointwise(x).size >= _FEWEST_ROWS * basis.shape[1]:
                return [empirical_covariances(likelihood, x, basis)]
        raise NotExact

    @np.errstate(all="ignore")
    def _restricted(self, held: VectorFunction, x: Vector) -> _Restricted:
        """The maximum made exact by a step of Newton's, since r* divides its error by r²."""
        problem, own = self.problem, self.problem.conditions.equalities.function
        tangents = self.solution.cov_factor
        if problem.conditions.equalities:
            free = axes_of(problem.box.free) * self.solution.units[:, None]
            tangents = free @ _kept(own.jacobian(x, free))
        basis = _kept(held.jacobian(x, tangents))
        value, score, information = self._expanded(x, along := tangents @ basis)
        # A curved restriction bends the likelihood along it, by its Lagrange multipliers.
        every, units = Stacked([own, held]), self.solution.units * problem.box.free
        slopes = np.nan_to_num(problem.likelihood.score(x) * units)
        multipliers = np.linalg.lstsq((every.jacobian(x) * units).T, slopes)[0]
        information = information + along.T @ every.hessian(x, multipliers) @ along
        try:
            whitening = np.linalg.inv(linalg.cholesky(information))
        except ValueError:
            raise DoesNotApply(AT_AN_EDGE) from None
        slope = score @ whitening
        point = x + along @ whitening @ slope
        if not (np.linalg.norm(slope) < _STATIONARY and problem.box.contains(point)):
            raise DoesNotApply(AT_AN_EDGE)
        deviance = max(float(2 * (self.solution.loglik - value) - slope @ slope), 0.0)
        return _Restricted(point, deviance, tangents, basis @ whitening)


def _kept(slopes: Matrix) -> Matrix:
    """The directions that change none of these."""
    if not np.isfinite(slopes).all():
        raise DoesNotApply(AT_AN_EDGE)
    return linalg.null_space(unit_rows(slopes))


def _finite(value: float) -> float:
    if not np.isfinite(value):
        raise DoesNotApply(AT_AN_EDGE)
    return float(value)
