"""Checks of the arguments that many public functions share."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from scipy.special import ndtri, stdtrit

from ppmle.arrays import Seed, Vector
from ppmle.errors import ModelError
from ppmle.text.wording import suggestion


def checked_count(argument: str, count: object, least: int = 1) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool) or count < least:
        raise ModelError(f"{argument} must be a whole number of at least {least}, not {count!r}.")
    return int(count)


def require_choice(noun: str, given: object, known: Collection[str]) -> None:
    if not isinstance(given, str) or given not in known:
        raise ModelError(f"There is no {noun} {given!r}. {suggestion(given, known)}")


def critical_z(prob: float, argument: str = "ci_prob") -> float:
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise ModelError(f"{argument} must be between 0 and 1, such as 0.95, not {prob!r}.")
    return float(ndtri((1 + prob) / 2))


def critical_t(prob: float, df: Vector | float) -> Vector:
    """With infinite degrees of freedom it is ``critical_z``."""
    return np.where(np.isinf(df), critical_z(prob), stdtrit(df, (1 + prob) / 2))


def generator(random_seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError):
        raise ModelError(
            f"random_seed must be a whole number from 0 or a Generator, not {random_seed!r}."
        ) from None
