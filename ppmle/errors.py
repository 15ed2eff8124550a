"""The errors and the warning that ppmle raises."""

from collections.abc import Mapping

from ppmle.arrays import Array


class PpmleError(Exception):
    """Base of every error that ppmle raises on purpose."""


class ModelError(PpmleError):
    """The model, its data or an argument cannot be used. The message names the cause."""


class ConvergenceError(PpmleError):
    """The search ended at a point that is no maximum.

    Attributes:
        last_point: The parameters there, in the form that ``initvals=`` takes.
        loglik: The log-likelihood there.
    """

    def __init__(
        self,
        message: str,
        last_point: Mapping[str, Array] | None = None,
        loglik: float = float("nan"),
    ) -> None:
        super().__init__(message)
        self.last_point = dict(last_point or {})
        self.loglik = loglik


class FitWarning(UserWarning):
    """A result needs care: a fit is not ``converged``, say, or an interval or test is undefined."""
