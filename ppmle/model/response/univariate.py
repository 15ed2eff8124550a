"""The distribution of each row of a univariate response: probabilities, expectations, quantiles."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph import Variable, vectorize_graph
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV, NormalRV, PoissonRV, StudentTRV

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.nodes import is_real
from ppmle.graph.analysis.shapes import shape_of
from ppmle.graph.evaluation.program import Program
from ppmle.graph.named_dims import as_tensors
from ppmle.model import families
from ppmle.model.data.missing import complete_rows
from ppmle.model.families import has_user_defined_part
from ppmle.model.response import quadrature
from ppmle.model.response.quadrature import NotExact, WeightedSum
from ppmle.model.space import Space
from ppmle.model.terms import Term, evaluable

type Parts = Callable[[Variable], list[Variable]]

_HERMITE = np.polynomial.hermite_e.hermegauss(4)  # Exact for polynomials up to degree 7.
# To tell whether a density is one of counts, it is summed this far to each side of its centre.
_LONG_REACH = 2**14
_SHORT_REACH = 2**9  # This far is enough where its mean is small.
# Past these degrees of freedom, PyMC's distribution function of a t loses its digits.
_NEARLY_NORMAL = 1e10
_SMALL = 0.5  # A coordinate at which most models are defined, and have a mean near 1.
# Relative to the centre. A quantile's bracket only widens, so it starts narrower than any spread.
_FIRST_BRACKET = 1e-6
_WIDENING, _MOST_WIDENINGS = 8, 30  # It grows by this factor, at most this many times.
# It is then halved this often: to 13 digits of its width, or for counts until it holds one.
_HALVINGS, _HALVINGS_OF_COUNTS = 44, 64


def is_univariate(term: Term) -> bool:
    """Whether each row is one number with a distribution of its own."""
    return (
        term.observed is not None
        and term.shape == term.observed_shape
        and families.is_random(as_tensors([term.distribution])[0])
    )


class UnivariateResponse:
    """The graphs of a univariate term, each built at its first use."""

    def __init__(self, term: Term, space: Space) -> None:
        assert term.distribution is not None and term.observed is not None
        self.term, self.space = term, space
        self.distribution, self.observed = as_tensors([term.distribution])[0], term.observed
        is_partial = isinstance(self.distribution.owner.op, PartialObservedRV)
        self.rows = complete_rows(self.distribution) if is_partial else np.ones(term.shape, bool)
        self._programs: dict[Parts, Program] = {}

    def at(self, x: Vector) -> "RowDistributions":
        is_discrete = self.is_discrete or (self.may_be_counts and self.only_sums_to_one(x))
        return RowDistributions(self, x, is_discrete=is_discrete)

    @cached_property
    def may_be_counts(self) -> bool:
        """Whether the data are whole, and the density is the user's own, which need not say so."""
        seen = self.space.data[self.observed]
        is_custom = has_user_defined_part(self.distribution)
        return is_custom and bool(np.all(seen == np.round(seen)))

    @cached_property
    def is_discrete(self) -> bool:
        """Whether it is declared so, or else sums to one over the whole numbers.

        That is tried at a small mean, since at a large one any density's sum is near its integral.
        """
        if families.is_discrete(self.distribution):
            return True
        small = np.clip(_SMALL, *self.space.box)
        return self.may_be_counts and self.only_sums_to_one(small, _SHORT_REACH)

    def only_sums_to_one(self, x: Vector, reach: int = _LONG_REACH) -> bool:
        """Whether the density sums to one over the whole numbers, but has another integral."""
        discrete = RowDistributions(self, x, is_discrete=True)
        with np.errstate(all="ignore"):
            with suppress(NotExact):
                RowDistributions(self, x, is_discrete=False).expect(_no_sum)
                return False
            with suppress(NotExact):
                quadrature.summed(discrete.logp, discrete.centre, _no_sum, reach)
                return True
        return False

    @cached_property
    def logp(self) -> Program:
        """Takes a stack of responses."""
        stack = pt.tensor(dtype=self.observed.dtype, shape=(None, *self.observed.type.shape))
        return self.space.program([vectorize_graph(self.term.logp, {self.observed: stack})], stack)

    @cached_property
    def log_tails(self) -> Program | None:
        try:
            tails = [f(self.distribution, self.observed, False) for f in (pm.logcdf, pm.logccdf)]
            return self.space.program(evaluable(self.term.name, tails), self.observed)
        except (NotImplementedError, RuntimeError, TypeError, ValueError, ModelError):
            return None

    @cached_property
    def has_student_t(self) -> bool:
        return bool(_degrees(self.distribution))

    def program_of(self, parts: Parts) -> Program:
        """Computes these parts of the distribution, such as its centres or its arguments."""
        if parts not in self._programs:
            graphs = evaluable(self.term.name, parts(self.distribution))
            self._programs[parts] = self.space.program(graphs)
        return self._programs[parts]

    @cached_property
    def outcomes(self) -> Matrix | None:
        """All possible values, where they are few and the same in every row."""
        op = self.distribution.owner.op
        if not isinstance(op, BernoulliRV | CategoricalRV):
            return None
        count = 2
        if isinstance(op, CategoricalRV):
            [p] = evaluable(self.term.name, families.arguments(self.distribution))
            count = shape_of(p, self.space.values(np.zeros(self.space.size)))[-1]
        return np.repeat(np.arange(count)[:, None], self.term.n_rows, axis=1)


class RowDistributions:
    """A response at one point. Vectors run over the rows, and matrices are nodes by rows."""

    def __init__(self, response: UnivariateResponse, x: Vector, *, is_discrete: bool) -> None:
        self._response, self._shape = response, response.term.shape
        self._point = dict(zip(response.space.inputs, response.space.arguments(x), strict=True))
        self.is_discrete = is_discrete

    def logp(self, y: Matrix) -> Matrix:
        with np.errstate(all="ignore"):
            [found] = self._logp(self.typed(y).reshape(len(y), *self._shape))
        return np.broadcast_to(found, (len(y), *self._shape)).reshape(y.shape)

    def typed(self, y: Array) -> Array:
        return np.asarray(y, dtype=float if is_real(self._response.observed) else np.int64)

    def expect(self, weighted_sum: WeightedSum, cut: Vector | None = None) -> Array:
        """The sum over the whole distribution. What is summed may jump at the ``cut``."""
        with np.errstate(all="ignore"):
            if (outcomes := self._response.outcomes) is not None:
                return weighted_sum(outcomes, np.exp(self.logp(outcomes)))
            if self.is_discrete:
                return quadrature.summed(self.logp, np.round(self.centre), weighted_sum)
            cuts = self._cuts
            if cut is not None:
                cuts = np.sort(np.vstack([cuts, np.clip(cut, cuts[0], cuts[-1])]), axis=0)
            return quadrature.integrated(self.logp, cuts, self.atoms, weighted_sum)

    def expect_scores(self, weighted_sum: WeightedSum) -> Array:
        """Like ``expect``, for products of up to three derivatives of the log density.

        For a normal or a Poisson row those are polynomials, which a Gauss rule sums exactly.
        """
        op = self._response.distribution.owner.op
        if type(op) is NormalRV:
            mean, sd = self._per_row(families.arguments)
            nodes, weights = (part[:, None] for part in _HERMITE)
            return weighted_sum(mean + sd * nodes, weights / weights.sum() + 0 * mean)
        if type(op) is PoissonRV:
            [mean] = self._per_row(families.arguments)
            spread = np.sqrt(mean + 0.25)
            high = mean + 0.5 + spread
            share = mean / (spread + 0.5) / (2 * spread)
            return weighted_sum(np.stack([mean**2 / high, high]), np.stack([1 - share, share]))
        return self.expect(weighted_sum)

    def log_tails(self, y: Vector) -> tuple[Vector, Vector]:
        """The logarithms of P(Y ≤ y) and P(Y > y)."""
        with np.errstate(all="ignore"):
            if self._log_tails is not None:
                tails = self._log_tails(self.typed(y).reshape(self._shape))
                below, above = (np.broadcast_to(t, self._shape).ravel() for t in tails)
                return below, np.where(below >= 0, np.fmax(above, -np.inf), above)

            def sides(nodes: Matrix, weights: Matrix) -> Matrix:
                return np.stack([(weights * side).sum(0) for side in (nodes <= y, nodes > y)])

            below, above = np.log(self.expect(sides, y))
            return below, above

    def log_mass(self, y: Vector) -> Vector:
        """The logarithm of P(Y = y)."""
        is_atom: Mask = np.asarray(self.is_discrete or (self.atoms == y).any(axis=0))
        return np.where(is_atom, self.logp(y[None])[0], -np.inf)

    def quantile(self, level: Vector) -> Vector:
        """The least value whose distribution function reaches the level, by bisection."""

        def reaches(y: Vector) -> Mask:
            return self.log_tails(y)[0] >= np.log(level)

        centre = np.round(self.centre) if self.is_discrete else self.centre
        first = 1.0 if self.is_discrete else _FIRST_BRACKET * np.abs(centre) + _FIRST_BRACKET**2
        low, high = centre - first, centre + first
        for _ in range(_MOST_WIDENINGS):
            too_high, too_low = reaches(low), ~reaches(high)
            if not (too_high | too_low).any():
                break
            low = np.where(too_high, centre + _WIDENING * (low - centre), low)
            high = np.where(too_low, centre + _WIDENING * (high - centre), high)
        for _ in range(_HALVINGS_OF_COUNTS if self.is_discrete else _HALVINGS):
            middle = np.floor((low + high) / 2) if self.is_discrete else (low + high) / 2
            if (middle == low).all():
                break
            is_enough = reaches(middle)
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        for atom in self.atoms:
            high = np.where((low < atom) & (atom <= high), atom, high)
        return np.where(too_high | too_low, np.nan, high)

    @cached_property
    def atoms(self) -> Matrix:
        return self._per_row(families.atoms)

    @cached_property
    def centre(self) -> Vector:
        """A likely value of each row."""
        response = self._response
        candidates = [self._per_row(families.centres), self.atoms]
        if has_user_defined_part(response.distribution):
            ladder = np.concatenate([[0.0], quadrature.LADDER[12:], -quadrature.LADDER[12:]])
            seen = np.reshape(response.space.data[response.observed], (1, -1))
            candidates += [self._per_row(families.arguments), seen, ladder[:, None] + 0 * seen]
        stack = np.nan_to_num(np.vstack(candidates), nan=0.0, posinf=0.0, neginf=0.0)
        stack = np.round(stack) if self.is_discrete else stack
        densest = np.nan_to_num(self.logp(stack), nan=-np.inf, posinf=-np.inf).argmax(axis=0)
        return stack[densest, np.arange(stack.shape[1])]

    @cached_property
    def _cuts(self) -> Matrix:
        """The ends of the support, and between them each centre and point mass."""
        marks = np.vstack([self._per_row(families.centres), self.atoms, self.centre])
        marks = np.where(np.isfinite(marks) & np.isfinite(self.logp(marks)), marks, self.centre)
        if not np.isfinite(self.logp(self.centre[None])).all():
            raise NotExact
        lower = quadrature.support_end(self.logp, marks.min(axis=0), -1.0)
        upper = quadrature.support_end(self.logp, marks.max(axis=0), 1.0)
        return np.vstack([lower, np.sort(marks, axis=0), upper])

    def _per_row(self, parts: Parts) -> Matrix:
        """The parts, each spread over the rows. An axis of components gives several lines."""
        rows = self._response.rows
        assert rows is not None
        lines = [np.zeros((0, self._response.term.n_rows))]
        with np.errstate(all="ignore"):
            outputs = self._response.program_of(parts)(*self._point.values())
        for output in map(np.asarray, outputs):
            stacked = output.reshape(*output.shape[: rows.ndim], -1)
            if all(n in (1, m) for n, m in zip(stacked.shape[-2::-1], rows.shape[::-1])):  # noqa: B905
                lines.append(np.broadcast_to(stacked, (*rows.shape, stacked.shape[-1]))[rows].T)
        return np.vstack(lines)

    @cached_property
    def _logp(self) -> Program:
        return self._response.logp.bind(self._point)

    @cached_property
    def _log_tails(self) -> Program | None:
        program = self._response.log_tails
        if self._response.has_student_t and (self._per_row(_degrees) > _NEARLY_NORMAL).any():
            return None
        return None if program is None else program.bind(self._point)


def _degrees(distribution: Variable) -> list[Variable]:
    """Those of each Student's t in it."""
    leaves = families.leaves(distribution)
    return [families.arguments(rv)[0] for rv in leaves if isinstance(rv.owner.op, StudentTRV)]


def _no_sum(nodes: Matrix, weights: Matrix) -> Array:
    return np.zeros(())
