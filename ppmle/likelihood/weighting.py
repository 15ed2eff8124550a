"""The one rule for counting rows by weight."""

import numpy as np

from ppmle.arrays import Array


def times_weights(values: Array, weights: Array | float | None) -> Array:
    """A row of weight zero is absent, even if it is impossible. None counts each row once."""
    if weights is None:
        return values
    product = values * weights
    is_finite = np.isfinite(np.add.reduce(product, axis=None))
    return product if is_finite else np.where(weights == 0, 0.0, product)
