"""Fits saved data with a peer, and prints its seconds, coefficients and errors as JSON.

It imports neither PyMC nor ppmle, so it can run in an environment of its own: that of the
interpreter which PEER_PYTHON names.
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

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


def with_mixedlm_rs(family, x, y, g):
    import pandas as pd
    from mixedlm_rs import mixedlm

    frame = pd.DataFrame({"x": x, "y": y})
    fit = mixedlm("y ~ x", frame, groups=g, re_formula="~x").fit(reml=False)
    return fit.fe_params, fit.bse_fe


def by_peer(peer, family, data):
    """What ``main`` gives in a process of its own, or None if the peer is not installed."""
    python = os.environ.get("PEER_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "data.npz"), **data)
        output = subprocess.check_output([python, "-W", "ignore", __file__, peer, family, path])
    return json.loads(output.splitlines()[-1])


def is_ahead(peer, family, data, target, seconds, estimate, se):
    """Prints the comparison. False if the answers differ, or the ratio is below the target."""
    if (theirs := by_peer(peer, family, data)) is None:
        print(f"  {peer} is not installed")
        return True
    ratio = theirs["seconds"] / seconds
    gap = np.abs((theirs["estimate"] - estimate) / se).max()
    se_gap = np.abs(theirs["se"] / se - 1).max()
    print(
        f"  {peer} {theirs['version']}: {theirs['seconds']:.3f} s, ratio {ratio:.2f} "
        f"(target {target}); estimates within {gap:.0e} se, errors within {se_gap:.0e}"
    )
    return ratio >= target and gap < 0.1 and se_gap < 1e-3


def main(peer, family, path):
    if not find_spec(peer):
        return None
    version, data = import_module(peer).__version__, dict(np.load(path))
    seconds, (estimate, se) = timed(lambda: globals()[f"with_{peer}"](family, **data))
    return {"version": version, "seconds": seconds, "estimate": list(estimate), "se": list(se)}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
