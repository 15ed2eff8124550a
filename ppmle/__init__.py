"""Maximum likelihood for PyMC models, set beside the posterior."""

from ppmle.api.display import *  # noqa: F403
from ppmle.api.front_doors import *  # noqa: F403
from ppmle.api.hierarchy import *  # noqa: F403
from ppmle.api.intervals import *  # noqa: F403
from ppmle.api.posterior import *  # noqa: F403
from ppmle.api.robustness import *  # noqa: F403
from ppmle.display.summary import summary
from ppmle.errors import ConvergenceError, FitWarning, ModelError, PpmleError
from ppmle.fitting.findings import Finding, Status
from ppmle.fitting.fit import fit
from ppmle.fitting.result import Fit

__all__ = [
    "ConvergenceError",
    "Finding",
    "Fit",
    "FitWarning",
    "ModelError",
    "PpmleError",
    "Status",
    "fit",
    "summary",
]
