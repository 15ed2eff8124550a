"""The cone of directions in which a separated likelihood never falls, and the signs it forces.

Where each row is monotone in linear predictors, the cone is {d : s · d ≥ 0}, with s the score of
any row at any point. Those inequalities are gathered as they are needed (cutting planes), so the
link, the response's kind and the way that the model was written make no difference. By Farkas's
lemma, a linear function must diverge exactly when it is a nonnegative sum of them.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from scipy.sparse.csgraph import connected_components

from ppmle.arrays import Indices, Mask, Matrix, Vector, axes, irregular, unit_rows
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.quadratic import made_positive
from ppmle.optimize.whitening import whitening_of
from ppmle.tolerances import NEGLIGIBLE_LOGLIK

_NEGLIGIBLE = 1e-6  # A sum this small beside its terms, or a cosine this small, is rounding error.
# Lengths of the moves that test a direction, in multiples of the search's own.
_LENGTHS = (1.0, 10.0, 100.0, 1e3, 1e4)
# Inequalities taken at a time, beyond a few for each dimension; and how often, for one question.
_BATCH, _MOST_ROUNDS = 200, 60
_SHARING = 2000  # How many of the next questions may share the answer to one.
# Past this many rows times parameters, the total score stands in for the rows' scores.
_MOST_SCORES = 50_000_000
# Shares of the room within the cone by which a second direction may differ from the first.
_ASIDE = (0.5, 0.05, 0.005)


def recession_cone(
    likelihood: Likelihood, x: Vector, box: Box, flat: Matrix
) -> "RecessionCone | None":
    """The cone within the span of ``flat``, at a point that is as good as the supremum, if any."""
    top = likelihood.value(x)
    if not np.isfinite(likelihood.value(reference_point(x, box))):
        return None
    cone = RecessionCone(likelihood, x, top, box, flat)
    return cone if cone.direction.any() else None


class RecessionCone:
    """``direction`` is a move well inside the cone, as long as the search's; or else zero.

    Along ``level`` the likelihood is constant everywhere (collinearity).
    """

    def __init__(self, likelihood: Likelihood, x: Vector, top: float, box: Box, flat: Matrix):
        self._likelihood, self._x, self._top, self._box = likelihood, x, top, box
        self.reference = reference_point(x, box)
        within = likelihood.expand(self.reference, flat).information
        information = np.nan_to_num(likelihood.expand(self.reference).information)
        gross = np.abs(information.diagonal()) @ flat**2
        informed = np.abs(within.diagonal()) > _NEGLIGIBLE**2 * gross
        within = np.where(np.outer(informed, informed), np.nan_to_num(within), 0)
        self.level, self._held, self._basis, self._blocks = _split(flat, within)
        self._masks = [self._blocks == label for label in np.unique(self._blocks)]
        # How far the search has come from the reference, in that point's standard errors.
        moved = x - self.reference
        self._length = float(np.sqrt(abs(moved @ information @ moved))) + 1
        # Unit normals of the known inequalities, in the coordinates of the basis.
        self._cuts = np.zeros((0, 0))
        inside = self._furthest_from_faces()
        self._inside = np.zeros(self._blocks.size) if inside is None else inside
        self.direction = self._basis @ self._inside * self._length

    @property
    def other_direction(self) -> Vector:
        """A second move inside the cone, so that what depends on the way out can be told."""
        aside = irregular(self._inside.size)
        aside *= np.min((self._cuts @ self._inside)[self._cuts.any(axis=1)]) / np.linalg.norm(aside)
        moves = (self._inside + share * aside for share in _ASIDE)
        move = next((move for move in moves if self._first_fall(move) is None), self._inside)
        return self._basis @ move * self._length

    @property
    def beside_reference(self) -> Vector:
        """A point within a standard error of the reference, in no special direction."""
        return self.reference + self._basis @ irregular(self._blocks.size) / self._blocks.size

    def signs(self, slopes: Matrix) -> Vector:
        """For each linear function, ±1 if it must go to ±inf, and 0 if it need not."""
        targets = unit_rows(_product(slopes, self._basis))
        heading = np.sign(_product(targets, self._inside[:, None])[:, 0])
        # Beside a level line, only what has run off relative to the others has a sign.
        is_level = _product(slopes, self.level).any(axis=1)
        is_free = _product(slopes, self._held).any(axis=1)
        undecided = (heading != 0) & ~(is_level & is_free)
        targets = targets * heading[:, None]
        # A group of one direction can only go forward.
        is_alone = np.bincount(self._blocks)[self._blocks] == 1
        is_plain = undecided & ((targets == 0) | (is_alone & (targets * self._inside > 0))).all(1)
        signs, undecided = heading * is_plain, undecided & ~is_plain
        for k in np.flatnonzero(undecided):
            if undecided[k]:
                rest = k + np.flatnonzero(undecided[k : k + _SHARING])
                forced, settled = self._decide(targets[k], targets[rest])
                signs[rest[settled]] = forced * heading[rest[settled]]
                undecided[rest[settled]] = undecided[k] = False
        return signs

    def _decide(self, target: Vector, others: Matrix) -> tuple[bool, Mask]:
        """Whether the target must grow, and the functions for which the same proof holds."""
        block = np.isin(self._blocks, self._blocks[target != 0])
        within = ~others[:, ~block].any(axis=1)
        for _ in range(_MOST_ROUNDS):
            cuts = self._cuts_in(block)
            weights, distance = nnls(cuts.T, target[block], maxiter=30 * len(cuts))
            if distance < _NEGLIGIBLE:
                used, wanted = cuts[weights > 0].T, others[np.ix_(within, block)].T
                shares = np.linalg.lstsq(used, wanted)[0].clip(0)
                within[within] = np.linalg.norm(used @ shares - wanted, axis=0) < _NEGLIGIBLE
                return True, within
            # The residual is on the cone's surface, and lowers the target; move it inside.
            witness = np.zeros(target.size)
            witness[block] = (weights @ cuts - target[block]) / distance
            witness += self._inside * min(distance / (2 * target @ self._inside), 1.0)
            if (fallen := self._first_fall(witness)) is None:
                return False, others @ witness < 0
            if not self._cut_off(witness, fallen):
                break
        return False, np.zeros(len(others), dtype=bool)

    def _furthest_from_faces(self) -> Vector | None:
        """The unit direction that is furthest from the cone's faces, if the likelihood agrees."""
        line = self.level @ irregular(self.level.shape[1])
        if not self._basis.size or (line.any() and not self._is_level(line)):
            return None
        self._cuts = self._normals(self.reference, None)
        # A coordinate cannot run off towards a bound.
        moves = self._basis.any(axis=1) & ~self.level.any(axis=1)
        for sense, bound in ((1, self._box.lower), (-1, self._box.upper)):
            faces = sense * unit_rows(self._basis[moves & np.isfinite(bound)])
            self._cuts = np.vstack([self._cuts, faces])
        for _ in range(_MOST_ROUNDS):
            inside = np.zeros(self._blocks.size)
            for block in self._masks:
                if (centre := _central(self._cuts_in(block))) is None:
                    return None
                inside[block] = centre
            inside /= np.linalg.norm(inside)
            if (fallen := self._first_fall(inside)) is None:
                return inside
            if not self._cut_off(inside, fallen):
                break
        return None

    def _is_level(self, line: Vector) -> bool:
        size = np.maximum(np.abs(self._x), np.abs(self.reference))[line != 0]
        move = line / np.max(np.abs(line[line != 0]) / np.where(size > 0, size, 1.0)) / 2
        values = [self._likelihood.value(self.reference + t * move) for t in (-1, 0, 1)]
        return bool(np.ptp(values) < _NEGLIGIBLE * (1 + abs(values[1] - self._top)))

    def _cuts_in(self, block: Mask) -> Matrix:
        cuts = self._cuts[:, block]
        return cuts[cuts.any(axis=1)]

    def _first_fall(self, direction: Vector) -> Vector | None:
        """A point along the direction at which the likelihood is lower, though not yet zero."""
        move, near = self._basis @ direction * self._length, 0.0
        for far in _LENGTHS:
            for _ in range(_MOST_ROUNDS):
                point = self._box.clip(self._x + far * move)
                if (loss := self._top - self._likelihood.value(point)) < np.inf:
                    break
                far = (near + far) / 2
            if not loss < NEGLIGIBLE_LOGLIK:
                return point
            near = far
        return None

    def _cut_off(self, direction: Vector, point: Vector) -> bool:
        """Add the inequalities that the direction breaks at this point; say if there are any."""
        normals = self._normals(point, direction)
        broken = normals[normals @ direction < -(_NEGLIGIBLE**2)]
        self._cuts = np.vstack([self._cuts, broken])
        return bool(broken.size)

    def _normals(self, x: Vector, direction: Vector | None) -> Matrix:
        """Inequalities from the scores at a point, each within one group."""
        try:
            found = self._likelihood.map_blocks(_row_normals, x, self._basis, direction)
        except ModelError:
            found = [_product(self._likelihood.score(x)[None], self._basis)]
        rows = np.vstack(found)
        return np.vstack([unit_rows(rows[rows[:, b].any(axis=1)] * b) for b in self._masks])


def reference_point(x: Vector, box: Box) -> Vector:
    """A point at which no row is near certain, so that every row shows its predictors."""
    return np.where(box.touching(x), x, box.centre)


def linked_groups(information: Matrix) -> Indices:
    """A label for each coordinate, the same for any two that the information connects."""
    return connected_components(sparse.csr_array(information != 0), directed=False)[1]


def _split(flat: Matrix, information: Matrix) -> tuple[Matrix, Matrix, Matrix, Indices]:
    """The level lines, the moves held to remove them, a whitened basis of the rest, and its groups.

    What is held is not running off on its own. Columns that share rows are in one group.
    """
    kept = np.ones(flat.shape[1], dtype=bool)
    level = lines = _whitened(information, kept)[2]
    combined = (np.count_nonzero(flat, axis=0) > 1) & level.any(axis=1)
    for k in np.flatnonzero(combined):
        if lines[k].any():
            kept[k] = False
            lines = _whitened(information, kept)[2]
    cov_factor, blocks, lines = _whitened(information, kept)
    held = np.hstack([flat[:, combined], _product(flat, lines)])
    return _product(flat, level), held, flat @ cov_factor, blocks


def _whitened(information: Matrix, kept: Mask) -> tuple[Matrix, Indices, Matrix]:
    """Directions of unit information, the group of each, and those of none."""
    size, labels = kept.size, linked_groups(information * np.outer(kept, kept))
    cov_factor, blocks, lines = [np.zeros((size, 0))], [], [np.zeros((size, 0))]
    for label in np.unique(labels[kept]):
        group = np.flatnonzero(labels == label)
        block = made_positive(information[np.ix_(group, group)])[0]
        whitening = whitening_of(block, np.ones(group.size, dtype=bool))
        cov_factor.append(axes(size, group) @ whitening.cov_factor)
        lines.append(axes(size, group) @ whitening.null_space)
        blocks += [label] * whitening.cov_factor.shape[1]
    return np.hstack(cov_factor), np.array(blocks, dtype=np.intp), np.hstack(lines)


def _row_normals(part: Likelihood, x: Vector, basis: Matrix, direction: Vector | None) -> Matrix:
    """The distinct scores of rows, in the basis; of many, those most against the direction."""
    if (rows := part.pointwise(x)).size * x.size > _MOST_SCORES:
        return _product(part.score(x)[None], basis)
    # The score of a row that is all but certain can be rounding error, as 1 - p is.
    is_sound = np.abs(rows) > _NEGLIGIBLE
    if part.weights is not None:
        is_sound &= part.weights > 0
    normals = unit_rows(_product(part.scores(x)[is_sound], basis))
    normals = normals[normals.any(axis=1)]
    keys = np.round(normals @ irregular(basis.shape[1]) / _NEGLIGIBLE**1.5)
    normals = normals[np.unique(keys, return_index=True)[1]]
    cosines = normals @ (normals.sum(axis=0) if direction is None else direction)
    return normals[np.argsort(cosines)[: _BATCH + 4 * basis.shape[1]]]


def _central(cuts: Matrix) -> Vector | None:
    """The unit vector whose least cosine with a cut is greatest, if that is positive.

    It points to the nearest point of the cuts' convex hull (Lawson and Hanson, chapter 23).
    """
    if not cuts.size:
        return None
    lifted = np.vstack([cuts.T, np.ones(len(cuts))])
    weights = nnls(lifted, np.eye(len(lifted))[-1], maxiter=30 * len(cuts))[0]
    nearest = weights @ cuts
    length = np.linalg.norm(nearest)
    return nearest / length if length > _NEGLIGIBLE**1.5 and (cuts @ nearest > 0).all() else None


def _product(left: Matrix, right: Matrix) -> Matrix:
    """The matrix product, with exact zeros where its terms cancel or are not finite."""
    used = right.any(axis=1)
    left, right = left[:, used], right[used]
    net, gross = left @ right, np.abs(left) @ np.abs(right)
    return np.where(np.abs(net) > _NEGLIGIBLE**1.5 * gross, net, 0.0)
