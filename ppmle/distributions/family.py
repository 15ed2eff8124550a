"""What ``fit_distribution`` must know of a family of distributions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
import pymc as pm

from ppmle.distributions.sample import Sample
from ppmle.distributions.starting_values import Moments, Start
from ppmle.errors import ModelError
from ppmle.graph.special import BlackBox
from ppmle.text.wording import listing


class ParameterKind(Enum):
    """The values that a parameter takes, and the mark by which the catalogue writes that."""

    REAL = ""
    POSITIVE = "+"
    PROBABILITY = "%"
    ANGLE = "@"
    SIMPLEX = "*"
    WHOLE = "#"  # Estimated only between given bounds.
    OPTIONAL = "?"  # Left out unless it is named.


type Parameterisation = Mapping[str, ParameterKind]


@dataclass(frozen=True)
class Support:
    """The values that the data can take, whatever the parameters are."""

    description: str
    lower: float = -np.inf
    upper: float = np.inf
    is_open: bool = False
    is_discrete: bool = False
    has_mass_at_zero: bool = False


@dataclass(frozen=True, eq=False)
class Family:
    """A PyMC distribution class, or something with the same ``dist`` method.

    Attributes:
        forms: Its parameterisations, the usual one first.
        start: Gives starting values for the parameters of all of them.
        python_logcdf: A function of values and parameters, where PyMC has no ``logcdf``.
        is_black_box: Whether the density is a user's Python function.
        is_total: Whether that function gives only the total over all the data.
    """

    name: str
    distribution: Any
    support: Support
    forms: Sequence[Parameterisation]
    start: Callable[[Moments], Start]
    python_logcdf: Callable[..., Any] | None = None
    bounds: Mapping[str, Any] = field(default_factory=dict)
    is_black_box: bool = False
    is_total: bool = False

    def form(self, named: Collection[str]) -> Parameterisation:
        """The first parameterisation that has all of these parameters."""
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
        sample.refuse(outside, f"{self.name} takes {support.description}")

    def logp(self, values: Any, parameters: Mapping[str, Any]) -> Any:
        return pm.logp(self.distribution.dist(**parameters), values, warn_rvs=False)

    def logcdf(self, values: Any, parameters: Mapping[str, Any]) -> Any:
        """log P(X ≤ values), as a graph."""
        if (logcdf := self.python_logcdf) is not None:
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

    def logccdf(self, values: Any, parameters: Mapping[str, Any]) -> Any:
        """log P(X > values), as a graph."""
        below = self.logcdf(values, parameters)
        if self.python_logcdf is not None:
            return pm.math.log1mexp(below)
        return pm.logccdf(self.distribution.dist(**parameters), values, warn_rvs=False)
