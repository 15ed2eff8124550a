"""Sets a maximum likelihood fit beside a posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.arrays import Seed
from ppmle.fitting.result import Fit
from ppmle.inference.selection import VarNames
from ppmle.inference.wald import wald_limits
from ppmle.posterior.draws import SAMPLE_DIMS, draws_of, read_posterior, sample_dataset
from ppmle.posterior.result import Comparison, Comparisons


def compare_posterior(
    fit: Fit,
    idata: Any = None,
    *,
    ci_prob: float = 0.95,
    var_names: VarNames = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Set a fit beside a posterior, or beside each of a dict of them."""
    if type(idata) is dict:
        members = {k: compare_posterior(fit, v, ci_prob=ci_prob) for k, v in idata.items()}
        return Comparisons(fit, "\n".join(m.verdict for m in members.values()), members)
    model = fit.problem.graph.model if fit.problem else None
    if idata is None:
        options = {"random_seed": random_seed, "progressbar": progressbar, **(sample_kwargs or {})}
        idata = pm.sample(model=model, **options)
    tree = read_posterior(idata)
    draws = draws_of(sample_dataset(tree), fit.layout)
    mle, se = fit.estimates.value, fit.estimates.se
    mean, sd = draws.mean((0, 1)), draws.std((0, 1), ddof=1)
    limits = wald_limits(mle, se, *fit.limits, ci_prob).T
    lower, upper = np.quantile(draws, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=(0, 1))
    columns = {"mle": mle, "se": se, "mean": mean, "sd": sd, "shift": (mean - mle) / se}
    columns |= {"sd_ratio": sd / se, "mle_lower": limits[0], "mle_upper": limits[1]}
    table = pd.DataFrame(columns | {"post_lower": lower, "post_upper": upper}, fit.layout.labels)
    table[["map", "pull", "skew", "overlap", "shift_mcse", "r_hat", "ess"]] = np.nan
    table["main_prior"] = ""
    verdict = (
        f"The posterior is furthest from the MLE in {table['shift'].abs().fillna(0).idxmax()}."
    )
    dataset = fit.layout.dataset(draws, SAMPLE_DIMS)
    return Comparison(fit, verdict, table, dataset, tree, ci_prob, "wald", model)
