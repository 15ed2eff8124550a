"""Finds a local maximum in a box. Whether it is one is for ``certificate`` to say."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ppmle.arrays import EPSILON, Mask, Matrix, Vector, irregular
from ppmle.deadline import check_deadline
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood
from ppmle.optimize.box import ROOM, Box
from ppmle.optimize.local import head_start
from ppmle.optimize.local.quadratic import is_finite
from ppmle.optimize.local.scipy_methods import scipy_climb
from ppmle.optimize.local.secant import secant_approach
from ppmle.optimize.local.trust_region import Observer, TrustRegion, rounding
from ppmle.optimize.objective import Settings
from ppmle.optimize.reparametrisations import OuterProduct, Remembering, Subspace, Unbounded
from ppmle.optimize.whitening import Whitening, whitening_at
from ppmle.tolerances import LEVEL_LOGLIK, NEAR_TOP_DISTANCE, NEAR_TOP_LOGLIK, TIED_LOGLIK

_STEPS_NEAR_BOUNDS, _LONG_CLIMB, _FEW_HESSIANS = 30, 100, 8
_STEPS_BETWEEN_LOOKS = 15
_FAR_STEP = 10.0  # On the log scale: what scoring asks of a scale that is a fifth of its estimate.
# A Newton step this short, in standard errors, is taken without looking at where it lands.
LAST_STEP = 1e-5
# To a share of the sample's own standard error. Stopping this early also keeps a coefficient
# moderate when only the sample is separated.
_ON_SAMPLE = Settings(tolerance=0.3 * head_start.THINNING**0.5, max_iterations=50)
# A step off a bound that costs a clear loss may have crossed a valley. It is then rescaled by this
# factor, at most this often.
_RESCALING, _MOST_RESCALINGS = 100.0, 6

type SpikeFinder = Callable[[Likelihood, Box, Vector], Vector | None]
type _Improved = tuple[Vector, Whitening | None]


@dataclass(frozen=True, eq=False)
class Ascent:
    """Where a search ended. ``whitening`` is None if the derivatives there are not finite."""

    likelihood: Likelihood
    box: Box
    point: Vector
    expansion: Expansion
    whitening: Whitening | None
    path: list[tuple[Vector, float]] = field(repr=False)
    saw_negative_curvature: bool = False
    # Whether it was stopped while still on its way, and if so, whether that was for its slow pace.
    ran_out: bool = False
    has_stalled: bool = False
    is_at_spike: bool = False
    # The thinned likelihood on which the search began, if it did.
    sample: Likelihood | None = None

    @property
    def value(self) -> float:
        return self.expansion.value

    @property
    def start(self) -> Vector:
        return self.path[0][0]

    def loss(self, move: Vector) -> float:
        """How far the likelihood falls with this move, or as much of it as the box allows."""
        return self.value - self.likelihood.value(self.box.clip(self.point + move))

    def noise(self, x: Vector) -> float:
        return noise_at(self.likelihood, x, self.box)

    def moved_to(self, x: Vector) -> "Ascent":
        return replace(self, point=x, expansion=self.likelihood.expand(x), whitening=None)

    def __getstate__(self) -> dict[str, object]:
        """A worker does not send the likelihood back, since that holds the data."""
        return vars(self) | {"likelihood": None, "sample": None}


@np.errstate(all="ignore")
def maximize(
    likelihood: Likelihood,
    start: Vector,
    box: Box,
    settings: Settings,
    spike_ahead: SpikeFinder | None = None,
) -> Ascent:
    """Climb from a start at which the likelihood is finite.

    A long climb asks ``spike_ahead`` now and then, and ends at any point that it gives.
    """
    check_deadline()
    search = _LocalSearch(likelihood, box, settings, spike_ahead)
    try:
        return search.run(start)
    except _AtSpike as spike:
        return search.ended_at(spike.point)


@dataclass
class _AtSpike(Exception):
    point: Vector


def noise_at(likelihood: Likelihood, x: Vector, box: Box) -> float:
    """How much the value changes when the point changes in its last digits."""
    value = likelihood.value(x)
    if not np.isfinite(value):
        return np.inf
    ulps = 4 * EPSILON * np.abs(x) * np.sign(irregular(x.size))
    changes = [abs(likelihood.value(box.clip(x + k * ulps)) - value) for k in (1, -1, 2, -2)]
    return max([rounding(value), *(change for change in changes if np.isfinite(change))])


def _off_bounds(likelihood: Likelihood, x: Vector, box: Box) -> Vector:
    """A point just inside the box, at a distance that the likelihood sets and not the units."""
    if not box.touching(x).any():
        return x
    value, share = likelihood.value(x), ROOM
    is_half_line = np.isinf(box.upper - box.lower)[box.touching(x)].all()
    loss = value - likelihood.value(box.interior(x, share))
    for _ in range(_MOST_RESCALINGS):
        is_too_short = is_half_line and abs(loss) < rounding(value)
        if not (is_too_short or NEAR_TOP_LOGLIK < loss < np.inf):
            break
        share *= 1 / _RESCALING if loss > NEAR_TOP_LOGLIK else _RESCALING
        loss = value - likelihood.value(box.interior(x, share))
    if abs(loss) < rounding(value):
        share = ROOM
    return box.interior(x, share) if loss < np.inf else x


class _LocalSearch:
    def __init__(
        self,
        likelihood: Likelihood,
        box: Box,
        settings: Settings,
        spike_ahead: SpikeFinder | None = None,
    ) -> None:
        self._spike_ahead = spike_ahead
        self._plain, self._likelihood = likelihood, Remembering(likelihood)
        self._box, self._settings = box, settings
        self._path: list[tuple[Vector, float]] = []
        self._saw_negative_curvature = self._has_stalled = False

    def run(self, start: Vector) -> Ascent:
        box = self._box
        x = _off_bounds(self._likelihood, box.clip(start), box)
        if box.bounded.any() and np.isfinite(u := box.unconstrain(x)).all():
            x = box.constrain(u)
        has_room = self._remaining > _ON_SAMPLE.max_iterations and box.free.any()
        sample = None
        if self._settings.method != "newton":
            self._path.append((x, self._likelihood.value(x)))
            x = self._approach(x)
        elif has_room and (sample := self._plain.thinned(head_start.THINNING)):
            x = self._from_sample(sample, x)
        else:
            self._path.append((x, self._likelihood.expand(x).value))
        if self._settings.by_secants and not self._plain.has_exact_information:
            x = self._by_secants(x)
        x = self._newton(x)
        whitening = self._whitening(x)
        for _ in range(8):
            if whitening is None or self._remaining <= 0 or not whitening.cov_factor.size:
                break
            if whitening.decrement <= self._settings.tolerance:
                break
            better = self._in_whitened_basis(x, whitening) or self._past_noise(x, whitening)
            if better is None:
                break
            x, whitening = better
            if self._has_stalled:
                break
        return Ascent(
            self._plain,
            box,
            x,
            self._likelihood.expand(x),
            whitening,
            self._path,
            self._saw_negative_curvature,
            ran_out=self._remaining <= 0 or self._has_stalled,
            has_stalled=self._has_stalled,
            sample=sample,
        )

    def ended_at(self, x: Vector) -> Ascent:
        here = self._likelihood.expand(x)
        path = [*self._path, (x, here.value)]
        return Ascent(self._plain, self._box, x, here, None, path, is_at_spike=True)

    def _allow_for_many_rows(self, size: float) -> None:
        """Stop sooner, and leave the rest to the last Newton step, which needs no pass.

        Over n rows, a step of t standard errors changes the information by only t / √n.
        """
        tolerance = self._settings.tolerance
        if np.isfinite(size):
            wider = min(tolerance * np.sqrt(abs(size)), LAST_STEP / 2)
            self._settings = replace(self._settings, tolerance=max(tolerance, wider))

    @property
    def _remaining(self) -> int:
        return self._settings.max_iterations + 1 - len(self._path)

    def _observer(self, to_point: Callable[[Vector], Vector]) -> Observer:
        def observe(position: Vector, value: float) -> None:
            check_deadline()
            self._path.append((to_point(position), value))
            if self._settings.on_step:
                self._settings.on_step(value)
            if self._spike_ahead and not len(self._path) % _STEPS_BETWEEN_LOOKS:
                spike = self._spike_ahead(self._plain, self._box, self._path[-1][0])
                if spike is not None:
                    raise _AtSpike(spike)

        return observe

    def _from_sample(self, sample: Likelihood, start: Vector) -> Vector:
        """A point near the maximum, or the start again if the sample misleads."""
        self._path.append((start, value := self._likelihood.value(start)))
        self._allow_for_many_rows(value)
        box, x, tolerance = self._box, start, self._settings.tolerance
        search = _LocalSearch(sample, box, _ON_SAMPLE)
        if not head_start.is_as_good_as_sample(search._likelihood, x, box):
            search._path.append((x, value))
            x = search._newton(x)
            if search._remaining <= 0 or box.touching(x).any():
                return start
        information = search._likelihood.expand(x).information
        x = head_start.climb_by_slope(self._plain, x, information, box, tolerance)
        there = self._likelihood.expand(x)
        # Only where the likelihood is concave can Newton's steps be left to finish.
        if not there.value > value or head_start.free_factor(there.information, box) is None:
            return start
        self._saw_negative_curvature |= search._saw_negative_curvature
        self._observer(np.asarray)(x, there.value)
        return x

    def _approach(self, x: Vector) -> Vector:
        """The other methods bring the point near; Newton's steps then finish the job."""
        method, box, limit = self._settings.method, self._box, self._remaining // 2
        if method == "bhhh":
            return self._on_log_scale(OuterProduct(self._plain), x, limit)
        unbounded, observe = Unbounded(self._plain, box), self._observer(box.constrain)
        u = scipy_climb(method, unbounded, box.unconstrain(x), box.free, limit, observe)
        return box.constrain(u)

    def _by_secants(self, x: Vector) -> Vector:
        """Together, these steps cost about as much as a few of Newton's, and count as one."""
        rough = Settings(tolerance=max(NEAR_TOP_DISTANCE, self._settings.tolerance))
        box = self._box.holding(self._box.touching(x), x)
        path = secant_approach(self._likelihood, x, box, rough, most_hessians=_FEW_HESSIANS).path
        if len(path) > 1:
            self._observer(np.asarray)(*path[-1])
        return path[-1][0]

    def _newton(self, x: Vector) -> Vector:
        box, tolerance = self._box, self._settings.tolerance
        observe = self._observer(np.asarray)
        if not box.bounded.any():
            return self._without_bounds(x)
        x = self._scales_first(x)
        for _ in range(6):
            x = self._on_log_scale(self._likelihood, x, self._remaining)
            limit = min(_STEPS_NEAR_BOUNDS, self._remaining)
            climb = TrustRegion(self._likelihood, box).climb(x, tolerance, limit, observe)
            x, self._has_stalled = self._onto_bounds(climb.point), climb.has_stalled
            if climb.iterations < limit or climb.converged or self._remaining <= 0:
                break
        return x

    def _without_bounds(self, x: Vector) -> Vector:
        """A long climb may be slow only because its coordinates are nearly collinear."""
        region, observe = TrustRegion(self._likelihood, self._box), self._observer(np.asarray)
        while True:
            limit = min(_LONG_CLIMB, self._remaining)
            climb = region.climb(x, self._settings.tolerance, limit, observe)
            self._saw_negative_curvature |= climb.saw_negative_curvature
            x, self._has_stalled = climb.point, climb.has_stalled
            if climb.iterations < limit or climb.has_stalled or self._remaining <= 0:
                return x
            if (whitening := self._whitening(x)) and whitening.is_ill_conditioned:
                x = self._in_basis(x, np.hstack([whitening.cov_factor, whitening.weak]))

    def _scales_first(self, x: Vector) -> Vector:
        """While a noise scale is far off, its gain would excuse any step in a nonlinear mean.

        Of a covariance's several scales, those that are far too small show by their steps.
        """
        box, scales = self._box, self._box.bounded
        are_several = scales.sum() > 1
        if are_several and Derivatives.EXACT_BY_COVARIANCE not in self._plain.derivatives:
            return x  # Some may belong to the mean.
        if not box.unlimited.any() or (curvature := self._likelihood.curvature(x)) is None:
            return x
        if are_several:
            pull = _FAR_STEP * curvature.diagonal() * box.slopes(x)[0]
            scales = scales & (self._likelihood.expand(x).score > pull)
        if not scales.any():
            return x
        return self._on_log_scale(self._likelihood, x, min(self._remaining, 20), held=~scales)

    def _on_log_scale(
        self, likelihood: Likelihood, x: Vector, limit: int, held: Mask | bool = False
    ) -> Vector:
        """No bound can be reached on that scale, so the search leaves it once it is near."""
        box = self._box.holding(self._box.touching(x) | held, x)
        open_box = Box.unbounded(x.size).holding(~box.free, x)
        region = TrustRegion(Unbounded(likelihood, box), open_box, box.bounded)
        tolerance = max(NEAR_TOP_DISTANCE, self._settings.tolerance)
        climb = region.climb(box.unconstrain(x), tolerance, limit, self._observer(box.constrain))
        self._saw_negative_curvature |= climb.saw_negative_curvature
        return box.constrain(climb.point) if climb.iterations else x

    def _onto_bounds(self, x: Vector) -> Vector:
        """Close the last gap to a bound at which the slope vanishes, as a variance's does."""
        box, (value, score, information) = self._box, self._likelihood.expand(x)
        curvature = np.abs(information.diagonal())
        # So near the bound, the slope is only rounding, whatever its sign.
        is_there = ((x - box.lower) ** 2 * curvature < EPSILON) & (information.diagonal() > 0)
        bound = np.where(is_there | (score < 0), box.lower, box.upper)
        gap = np.abs(bound - x)
        near = box.free & (gap > 0) & (gap * np.abs(score) + gap**2 * curvature < LEVEL_LOGLIK)
        near &= is_there | (np.abs(score) > gap * information.diagonal() / 4)
        trials = [near, *np.diag(near)[near][:20]] if near.sum() > 1 else [near]
        floor = value - max(rounding(value), LEVEL_LOGLIK)
        for which in trials:
            trial = np.where(which, bound, x)
            if (trial != x).any() and self._likelihood.value(trial) >= floor:
                x = trial
        return x

    def _whitening(self, x: Vector) -> Whitening | None:
        here, free = self._likelihood.expand(x), self._box.off_bounds(x)
        return whitening_at(self._likelihood, x, here, free) if is_finite(here, free) else None

    def _in_whitened_basis(self, x: Vector, whitening: Whitening) -> _Improved | None:
        """Go on in a basis that makes an ill-conditioned problem a round one."""
        if not whitening.is_ill_conditioned or whitening.decrement < NEAR_TOP_DISTANCE:
            return None
        moved = self._in_basis(x, whitening.cov_factor)
        return None if moved is x else (moved, self._whitening(moved))

    def _in_basis(self, x: Vector, basis: Matrix) -> Vector:
        subspace = Subspace(self._likelihood, x, basis, self._box)
        region = TrustRegion(subspace, Box.unbounded(subspace.size))
        limit, observe = min(self._remaining, 50), self._observer(subspace.point)
        climb = region.climb(np.zeros(subspace.size), self._settings.tolerance, limit, observe)
        self._has_stalled = climb.has_stalled
        return subspace.point(climb.point) if climb.iterations else x

    def _past_noise(self, x: Vector, whitening: Whitening) -> _Improved | None:
        """Where rounding hides a gain in the value, a shrinking slope still shows it."""
        trial = x + whitening.step
        if whitening.decrement > 0.1 or not self._box.contains(trial):
            return None
        value = self._likelihood.expand(x).value
        if not self._likelihood.value(trial) > value - TIED_LOGLIK - whitening.decrement:
            return None
        there = self._whitening(trial)
        if there is None or there.weak.size > whitening.weak.size:
            return None
        return (trial, there) if there.decrement < whitening.decrement / 4 else None
