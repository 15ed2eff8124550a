"""The notes that go under a table of results."""

import pandas as pd

from ppmle.findings import STATUS_MEANINGS, Status
from ppmle.fitting.result import Fit
from ppmle.text.results import NOTES


def noted(frame: pd.DataFrame, fit: Fit, *notes: str) -> pd.DataFrame:
    """The result, with these notes and with what a reader must know of its fit."""
    if fit.cov_kind != "observed":
        notes += (f"Covariance: {fit.cov_kind}.",)
    if fit.status is not Status.converged:
        notes += (f"{fit.status}: {STATUS_MEANINGS[fit.status]}.",)
    frame.attrs[NOTES] = notes
    return frame
