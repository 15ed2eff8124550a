"""Fits saved data with a peer, and prints its seconds, coefficients and errors as JSON.

It imports neither PyMC nor ppmle, so it can run in an environment of its own.
"""

import json
import sys
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from timing import timed


def with_statsmodels(family, X, y):
    from statsmodels.discrete import discrete_model as models

    kinds = {"logit": models.Logit, "Poisson": models.Poisson}
    fit = kinds.get(family, models.NegativeBinomial)(y, X).fit(disp=False, maxiter=200)
    return fit.params[: X.shape[1]], fit.bse[: X.shape[1]]


def with_glum(family, X, y):
    from glum import GeneralizedLinearRegressor

    name = "binomial" if family == "logit" else "poisson"
    model = GeneralizedLinearRegressor(family=name, alpha=0, fit_intercept=False).fit(X, y)
    return model.coef_, model.std_errors(X, y, robust=False, dispersion=1.0)


def with_lifelines(family, X, y, censored_at):
    import pandas as pd
    from lifelines import WeibullAFTFitter

    columns = [f"x{j:02}" for j in range(1, X.shape[1])]
    frame = pd.DataFrame(X[:, 1:], columns=columns).assign(time=y, event=y < censored_at)
    fit = WeibullAFTFitter().fit(frame, "time", "event")
    order = ["Intercept", *columns]
    return fit.params_["lambda_"][order], fit.standard_errors_["lambda_"][order]


def main(peer, family, path):
    if not find_spec(peer):
        return None
    version, data = import_module(peer).__version__, dict(np.load(path))
    seconds, (estimate, se) = timed(lambda: globals()[f"with_{peer}"](family, **data))
    return {"version": version, "seconds": seconds, "estimate": list(estimate), "se": list(se)}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
