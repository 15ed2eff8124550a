"""Results as strict JSON, which has no NaN and no infinity."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppmle.fitting.result import Fit
from ppmle.posterior.result import Comparison, Comparisons

_OF_FIT = ("status", "findings", "loglik", "nobs", "n_params", "aic", "bic", "cov_kind", "notes")
_OF_COMPARISON = (
    *("warnings", "verdict", "impact", "changes", "conflicts", "prior_texts", "table"),
    *("attribution", "attribution_width", "vectors", "worth", "joint", "conflict", "groups"),
    *("notes", "ci_prob", "ci_kind"),
)
_OF_SEVERAL = ("warnings", "verdict", "impact")


def of_fit(fit: Fit, table: pd.DataFrame) -> dict[str, Any]:
    facts = {name: getattr(fit, name) for name in _OF_FIT}
    return facts | {"latent": list(fit.latent), "parameters": table}


def of_comparison(comparison: Comparison | Comparisons) -> dict[str, Any]:
    if isinstance(comparison, Comparison):
        method = comparison.idata["posterior"].attrs.get("sampling_method")
        facts = {name: getattr(comparison, name) for name in _OF_COMPARISON}
        return facts | {"sampling_method": method}
    members = {name: of_comparison(member) for name, member in comparison.items()}
    return {name: getattr(comparison, name) for name in _OF_SEVERAL} | {"posteriors": members}


def as_json(record: Mapping[str, Any]) -> str:
    return json.dumps(_plain(record), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    """What is undefined becomes null, and what diverges "Infinity" or "-Infinity"."""
    match value:
        case pd.DataFrame():
            return _plain(value.to_dict("index"))
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case np.generic():
            return _plain(value.item())
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else json.dumps(value)
        case _ if is_dataclass(value) and not isinstance(value, type):
            return _plain(asdict(value))
    return value
