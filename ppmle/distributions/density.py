"""A family of distributions that the user writes in plain Python."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pymc as pm

from ppmle.arrays import Array, Vector
from ppmle.distributions.catalogue import INTEGERS, REALS
from ppmle.distributions.family import Family, ParameterKind
from ppmle.distributions.starting_values import Moments, Start, likeliest, trial_values
from ppmle.errors import ModelError
from ppmle.graph.special import BlackBox

type Function = Callable[..., Any]

_TRIAL_SIZE = 200  # Starts are tried on this many quantiles of the data.


@dataclass(frozen=True)
class Density:
    """A distribution for ``fit_distribution``, given by one of ``pdf``, ``logpdf`` and ``nll``.

    Each function takes the data and then the parameters, whose names and starting values are
    read from its signature: ``lambda x, rate, shape=1.0: ...``. It may use NumPy, SciPy or
    ``math``. Where the parameters are invalid it may return NaN or raise an arithmetic error.

    Attributes:
        pdf: The density, or the probability, of each value.
        logpdf: Its logarithm, which is safer in the tails.
        nll: The negative log-likelihood of all the data, as one number.
        cdf: The distribution function, which censoring, truncation and Q-Q plots need.
        bounds: ``(lower, upper)`` for the parameters that have limits; None means no limit.
        discrete: Whether the values are whole numbers.
        name: What tables and plots call it.
    """

    _: KW_ONLY
    pdf: Function | None = None
    logpdf: Function | None = None
    nll: Function | None = None
    cdf: Function | None = None
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None
    discrete: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        given = [f for f in (self.pdf, self.logpdf, self.nll) if f is not None]
        if len(given) != 1 or not callable(given[0]):
            raise ModelError("Density takes exactly one function, as pdf=, logpdf= or nll=.")


@dataclass(frozen=True)
class BlackBoxDistribution:
    """Declares PyMC variables from Python functions, which take values and then parameters."""

    logp: "_SafeFunction"
    logcdf: Function | None
    dtype: str

    def __call__(self, name: str, /, observed: Array, **parameters: Any) -> Any:
        given = [parameters[key] for key in self.logp.names]
        if self.logp.is_total:
            return pm.Potential(name, BlackBox(self.logp, is_total=True)(observed, *given))
        return pm.CustomDist(name, *given, observed=observed, **self._methods())

    def dist(self, **parameters: Any) -> Any:
        return pm.CustomDist.dist(*(parameters[key] for key in self.logp.names), **self._methods())

    def _methods(self) -> dict[str, Any]:
        logcdf = None if self.logcdf is None else BlackBox(self.logcdf).__call__
        return {"logp": BlackBox(self.logp).__call__, "logcdf": logcdf, "dtype": self.dtype}


def family_of_density(
    density: Density, held: Mapping[str, Any], bounds: Mapping[str, Any]
) -> Family:
    """``held`` are the values, fixed or initial, that the search for a start must keep."""
    function = density.pdf or density.logpdf or density.nll
    assert function is not None
    known = {name: held.get(name, default) for name, default in _parameters(function).items()}
    names, is_total = list(known), density.nll is not None
    transform = np.log if density.pdf else np.negative if is_total else np.positive
    logp = _SafeFunction(function, names, transform, is_total)
    logcdf = density.cdf and _SafeFunction(density.cdf, names, _log_probability, False)
    limits = {**(density.bounds or {}), **bounds}

    def start(m: Moments) -> Start:
        x = m.values if is_total else m.thinned(_TRIAL_SIZE)
        choices = {name: _choices(value, limits.get(name), m) for name, value in known.items()}
        best = likeliest(lambda *point: np.sum(logp(x, *point)), choices)
        if logp.error and np.isnan(logp(x, *best.values())).all():
            raise ModelError(f"The density fails at every start: {logp.error!r}") from logp.error
        return best

    own_name = getattr(function, "__name__", "")
    return Family(
        density.name or (own_name if own_name.isidentifier() else "Density"),
        BlackBoxDistribution(logp, logcdf, "int64" if density.discrete else "float64"),
        INTEGERS if density.discrete else REALS,
        [dict.fromkeys(names, ParameterKind.REAL)],
        start,
        bounds=density.bounds or {},
        is_black_box=True,
        is_total=is_total,
    )


def _parameters(function: Function) -> dict[str, Any]:
    """The names after the first, each with its default or None."""
    rest = list(inspect.signature(function).parameters.values())[1:]
    named = [p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if not named:
        raise ModelError(
            "A Density's function must take the data and then each parameter by name, as in "
            "lambda x, mu, sigma: ..."
        )
    return {p.name: None if p.default is p.empty else p.default for p in named}


def _choices(known: Any, limits: Any, m: Moments) -> list[float]:
    if known is not None:
        return [known]
    lower, upper = limits if isinstance(limits, Sequence) and len(limits) == 2 else (None, None)
    lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
    inside = [lower + 1, upper - 1, lower + (upper - lower) / 2, *trial_values(m)]
    return [value for value in inside if lower < value < upper] or [0.0]


def _log_probability(p: Array) -> Array:
    return np.log(np.clip(p, 0, 1))


@dataclass(eq=False)
class _SafeFunction:
    """A user's function as one of arrays, which is NaN wherever the arithmetic fails."""

    function: Function
    names: Sequence[str]
    transform: Function
    is_total: bool
    error: Exception | None = None

    def __call__(self, x: Vector, *point: float) -> Array:
        parameters = dict(zip(self.names, map(np.float64, point), strict=True))
        with np.errstate(all="ignore"):
            if self.is_total:
                return self.transform(np.sum(self._value_or_nan(x, parameters)))
            try:
                result = self.function(x.copy(), **parameters)
            except (TypeError, ValueError, ArithmeticError):
                # Functions that use `math` or `if` take one value at a time.
                result = [self._value_or_nan(value, parameters) for value in x]
            if np.ndim(result) == 0:
                result = [self._checked_constant(value, parameters, result) for value in x]
            return self.transform(np.asarray(result, dtype=float))

    def _checked_constant(self, value: float, parameters: dict[str, Any], whole: Any) -> float:
        """One number for all the data is right only if it is also the answer for each value."""
        if not np.array_equal(self._value_or_nan(value, parameters), whole, equal_nan=True):
            raise ModelError(
                "pdf=, logpdf= and cdf= must return a number for each value. A function that "
                "sums over the data goes in nll=, as the negative log-likelihood."
            )
        return whole

    def _value_or_nan(self, x: Any, parameters: dict[str, Any]) -> Any:
        try:
            return self.function(x.copy(), **parameters)
        except (ValueError, ArithmeticError) as error:
            self.error = error
            return np.nan
