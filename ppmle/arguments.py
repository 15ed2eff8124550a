"""Checks of the arguments that many public functions share."""

from numbers import Integral

import numpy as np

from ppmle.arrays import Seed
from ppmle.errors import ModelError


def checked_count(argument: str, count: object, least: int = 1) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool) or count < least:
        raise ModelError(f"{argument} must be a whole number of at least {least}, not {count!r}.")
    return int(count)


def generator(random_seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError):
        raise ModelError(
            f"random_seed must be a whole number from 0 or a Generator, not {random_seed!r}."
        ) from None
