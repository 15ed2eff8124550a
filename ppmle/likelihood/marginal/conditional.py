"""The variance of functions of the latents, given the parameters and the data."""

import numpy as np

from ppmle.arrays import Sparse, Vector, replaced
from ppmle.likelihood.marginal.elimination import pairs_within
from ppmle.likelihood.marginal.joint import Joint, Mode

# An element that holds more latents than this is quicker to solve for than to look up in pairs.
_MOST_LOOKED_UP = 40


def latent_variance(joint: Joint, mode: Mode, slopes: Sparse) -> Vector:
    """diag(J H⁻¹ Jᵀ), for a Jacobian J in the latents."""
    counts = np.diff(slopes.indptr)
    is_solved = counts > _MOST_LOOKED_UP
    owners = np.repeat(np.arange(counts.size), counts)
    kept = ~is_solved[owners]
    owners, latents, entries = owners[kept], slopes.indices[kept], slopes.data[kept]
    first, second = pairs_within(owners)
    slots = joint.plan.slots(latents[first], latents[second])
    products = entries[first] * entries[second] * mode.factor.inverse[slots]
    products *= np.where(first == second, 1, 2)
    variance = np.bincount(owners[first], products, counts.size).astype(float)
    # Latents of different clusters have no slot because they are independent.
    clusters = joint.cluster_of_latent[latents]
    is_unknown = (slots == joint.plan.size - 1) & (clusters[first] == clusters[second])
    is_solved[owners[first[is_unknown]]] = True
    for row in np.flatnonzero(is_solved).tolist():
        own = slice(*slopes.indptr[row : row + 2])
        vector = replaced(np.zeros(slopes.shape[1]), slopes.indices[own], slopes.data[own])
        variance[row] = vector @ mode.factor.solve(vector)
    return np.maximum(variance, 0.0)
