"""Sums and integrals against a density, for all rows at once. Arrays are nodes by rows."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from ppmle.arrays import Array, Matrix, Vector
from ppmle.model.support.probing import bisected

type LogDensity = Callable[[Matrix], Matrix]
# Given nodes and their probabilities, the sum over those nodes of what is wanted.
type WeightedSum = Callable[[Matrix, Matrix], Array]

_CELLS = 2**17  # Nodes times rows that are evaluated at once.
_MOST_COUNTS = 2**21  # A sum over counts gives up at this distance from the centre.
# It also gives up when the distance times the rows, which measures its work, reaches this.
_MOST_COUNT_CELLS = 2**31
_NEAR = 64  # A row with no mass within this many counts of its centre has impossible parameters.
# The steps of the double-exponential rules, in the order in which they are tried.
_STEPS = (1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128)
_REACH = 5.0  # How far their grids reach each way, to within 1e-100 of a finite end.
_EXACT = 1e-10  # Once the total probability is this near to one, the step is halved no further.
_TOLERABLE = 1e-7  # A rule whose total cannot come even this near has failed.
# The probability in the latest counts at which the rest of a tail can be left out.
_NEGLIGIBLE_TAIL = 1e-13
_NEGLIGIBLE_NODE = 1e-40  # The probability of a node that can add nothing, even to a high moment.
_FAR = 1e4  # A support that reaches this many of the distribution's scales counts as unbounded.
LADDER = 4.0 ** np.arange(-24, 25)  # Distances at which to look for mass whose scale is unknown.


class NotExact(Exception):
    """The probabilities at the nodes do not add up to one."""


def _blocks(count: int, n_rows: int) -> Iterator[slice]:
    size = max(_CELLS // n_rows, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def summed(
    logp: LogDensity, centre: Vector, weighted_sum: WeightedSum, reach: int = _MOST_COUNTS
) -> Array:
    """Sum over the whole numbers, outward from the centre, until the mass left is negligible."""
    total, mass = _weigh(logp, weighted_sum, centre[None], 1.0)
    near, far = 1, 4
    while far <= reach and far * centre.size <= _MOST_COUNT_CELLS:
        offsets, last = np.arange(near, far), np.zeros(centre.size)
        for block in _blocks(offsets.size, 2 * centre.size):
            nodes = centre + np.concatenate([offsets[block], -offsets[block]])[:, None]
            part, more = _weigh(logp, weighted_sum, nodes, 1.0)
            total, last = total + part, last + more
        mass = mass + last
        if (np.abs(mass - 1) < _TOLERABLE).all() and (last < _NEGLIGIBLE_TAIL).all():
            return total
        if not (mass < 1 + _TOLERABLE).all() or (far > _NEAR and not mass.all()):
            break
        near, far = far, far + (far + 1) // 2
    raise NotExact


def integrated(logp: LogDensity, cuts: Matrix, atoms: Matrix, weighted_sum: WeightedSum) -> Array:
    """Double-exponential rules between the sorted cuts, halving the step until the mass is one."""
    scales = (_scale(logp, cuts[1], -1.0), _scale(logp, cuts[-2], 1.0))
    at_atoms, atom_mass = _weigh(logp, weighted_sum, atoms, 1.0) if len(atoms) else (0.0, 0.0)
    total: Array = np.zeros(())
    mass = np.zeros(cuts.shape[1])
    for step in _STEPS:
        grid = np.arange(-_REACH, _REACH + step / 2, step)
        added = grid if step == _STEPS[0] else grid[1::2]
        for start, stop in pairwise(cuts):
            for block in _blocks(added.size, mass.size) if (start < stop).any() else ():
                nodes, widths = _piece(start, stop, scales, added[block, None])
                part, more = _weigh(logp, weighted_sum, nodes, widths)
                total, mass = total + part, mass + more
        error = np.abs(step * mass + atom_mass - 1)
        if (error < (_TOLERABLE if step == _STEPS[-1] else _EXACT)).all():
            return step * total + at_atoms
    raise NotExact


def support_end(logp: LogDensity, inside: Vector, sense: float) -> Vector:
    """The last float on this side that has a density, or ±inf if that is very far away."""
    outside = inside + sense * _FAR * _scale(logp, inside, sense) + sense * 2 * np.abs(inside)
    last, _ = bisected(lambda y: np.isfinite(logp(y[None])[0]), inside, outside)
    return np.where(last == outside, sense * np.inf, last)


def _scale(logp: LogDensity, origin: Vector, sense: float) -> Vector:
    """The distance on this side around which there is most mass."""
    best, scale = np.full(origin.size, -np.inf), np.ones(origin.size)
    for block in _blocks(LADDER.size, origin.size):
        distances = LADDER[block, None]
        mass = logp(origin + sense * distances) + np.log(distances)
        mass = np.where(np.isfinite(mass), mass, -np.inf)
        scale = np.where(mass.max(axis=0) > best, distances[mass.argmax(axis=0), 0], scale)
        best = np.maximum(best, mass.max(axis=0))
    return scale


def _piece(
    start: Vector, stop: Vector, scales: tuple[Vector, Vector], t: Matrix
) -> tuple[Matrix, Matrix]:
    """Nodes and widths: tanh-sinh between two finite cuts, exp-sinh out to infinity."""
    u, du = np.pi / 2 * np.sinh(t), np.pi / 2 * np.cosh(t)
    gap = (stop - start) / (1 + np.exp(2 * np.abs(u)))
    nodes = np.where(t < 0, start + gap, stop - gap)
    widths = (stop - start) * du / (2 * np.cosh(u) ** 2)
    for end, origin, scale in ((start, stop, -scales[0]), (stop, start, scales[1])):
        if np.isinf(end).any():
            nodes = np.where(np.isinf(end), origin + scale * np.exp(u), nodes)
            widths = np.where(np.isinf(end), np.abs(scale) * np.exp(u) * du, widths)
    # A node that rounds onto a cut might meet a point mass there, so it stays one float inside.
    nodes = np.clip(nodes, np.nextafter(start, np.inf), np.nextafter(stop, -np.inf))
    return nodes, np.where((start < nodes) & (nodes < stop), widths, 0.0)


def _weigh(
    logp: LogDensity, weighted_sum: WeightedSum, nodes: Matrix, widths: Matrix | float
) -> tuple[Array, Vector]:
    weights = np.exp(logp(nodes)) * widths
    weights = np.where(np.isfinite(weights) & np.isfinite(nodes), weights, 0.0)
    kept = weights.max(axis=1) > _NEGLIGIBLE_NODE
    part = weighted_sum(nodes[kept], weights[kept]) if kept.any() else np.zeros(())
    return part, weights.sum(axis=0)
