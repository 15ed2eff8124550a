"""What ``fit_distribution`` must know of a family of distributions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import pymc as pm

from ppmle.distributions.moments import Moments, Start
from ppmle.distributions.sample import Sample
from ppmle.errors import ModelError
from ppmle.graph.blackbox import BlackBox
from ppmle.text.wording import listing


class Kind(Enum):
    """The values that a parameter takes."""

    REAL = auto()
    POSITIVE = auto()
    PROBABILITY = auto()
    ANGLE = auto()
    SIMPLEX = auto()
    WHOLE = auto()  # Estimated only between given bounds.
    OPTIONAL = auto()  # Left out unless it is named.


type Form = Mapping[str, Kind]


@dataclass(frozen=True)
class Support:
    """The values that the data can take, whatever the parameters are."""

    words: str
    lower: float = -np.inf
    upper: float = np.inf
    is_open: bool = False
    is_discrete: bool = False
    has_mass_at_zero: bool = False


@dataclass(frozen=True, eq=False)
class Family:
    """A PyMC distribution class, or something with the same ``dist`` method.

    ``forms`` are its ways of naming parameters, the usual one first. ``logcdf`` is a function in
    plain Python of values and parameters, for families to which PyMC gives none.
    """

    name: str
    distribution: Any
    support: Support
    forms: Sequence[Form]
    start: Callable[[Moments], Start]
    logcdf: Callable[..., Any] | None = None
    bounds: Mapping[str, Any] = field(default_factory=dict)

    def form(self, named: Collection[str]) -> Form:
        """The first form that has all of these parameters."""
        for form in self.forms:
            if set(named) <= set(form):
                return form
        choices = " or ".join(f"({', '.join(form)})" for form in self.forms)
        unknown = [name for name in named if all(name not in form for form in self.forms)]
        fault = f"has no {listing(map(repr, unknown))}" if unknown else "cannot combine these"
        raise ModelError(f"{self.name} {fault}: its parameters are {choices}.")

    def check(self, sample: Sample) -> None:
        """Refuse observations that no member of the family can produce."""
        support = self.support
        outside = (sample.upper < support.lower) | (sample.lower > support.upper)
        if not (support.is_discrete or support.has_mass_at_zero):
            at_edge = (sample.upper == support.lower) | (sample.lower == support.upper)
            outside |= at_edge & (support.is_open | ~sample.is_exact)
        if support.is_discrete:
            ends = np.array([sample.lower, sample.upper, sample.floor, sample.ceiling])
            outside |= (ends != np.round(ends)).any(axis=0)
            sample.refuse(np.abs(sample.values) > 2**53, "Counts past 2⁵³ cannot be held exactly")
        sample.refuse(outside, f"{self.name} takes {support.words}")

    def log_density(self, values: Any, parameters: Mapping[str, Any]) -> Any:
        return pm.logp(self.distribution.dist(**parameters), values, warn_rvs=False)

    def log_below(self, values: Any, parameters: Mapping[str, Any]) -> Any:
        """log P(X ≤ values), as a graph."""
        if (logcdf := self.logcdf) is not None:
            names = list(parameters)
            box = BlackBox(lambda x, *given: logcdf(x, **dict(zip(names, given, strict=True))))
            return box(values, *parameters.values())
        try:
            return pm.logcdf(self.distribution.dist(**parameters), values, warn_rvs=False)
        except NotImplementedError:
            raise ModelError(
                f"Censoring and truncation need a distribution function, and {self.name} has "
                "none. Describe it with ppmle.Density(..., cdf=...)."
            ) from None

    def log_above(self, values: Any, parameters: Mapping[str, Any]) -> Any:
        """log P(X > values), as a graph."""
        below = self.log_below(values, parameters)
        if self.logcdf is not None:
            return pm.math.log1mexp(below)
        return pm.logccdf(self.distribution.dist(**parameters), values, warn_rvs=False)
