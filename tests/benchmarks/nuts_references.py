"""Rewrites the quantiles of long NUTS runs that the tests hold ``ppmle.sample`` to.

python tests/benchmarks/nuts_references.py [names]

It does not import ppmle.
"""

import json
import logging
import sys
import time

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats

from tests.models.posteriors import CASES, PROBABILITIES, QUANTILES, model_of

SAMPLING = {"draws": 4000, "chains": 4, "tune": 1000, "target_accept": 0.95, "random_seed": 1}
MOST_ELEMENTS = 8  # Of a longer variable, this many are kept, evenly spaced.
MOST_DIVERGENCES, HIGHEST_R_HAT, LEAST_ESS = 8, 1.01, 1500


def reference(case):
    """For each element: quantiles, the share of draws up to each, and that share's ESS."""
    tree = pm.sample(
        model=model_of(case.for_nuts or case.declare),
        cores=1,
        progressbar=False,
        compute_convergence_checks=False,
        **SAMPLING | (case.sampling or {}),
    )
    declared, rows, r_hats = model_of(case.declare), {}, []
    for variable in [*declared.free_RVs, *declared.deterministics]:
        draws = tree["posterior"][variable.name].to_numpy()
        draws = draws.reshape(*draws.shape[:2], -1)
        # An element that varies by rounding alone, such as a correlation's diagonal, is left out.
        varying = np.flatnonzero(np.ptp(draws, axis=(0, 1)) > 1e-9)
        for k in varying[np.unique(np.linspace(0, varying.size - 1, MOST_ELEMENTS).astype(int))]:
            chains = draws[..., k]
            quantiles = np.quantile(chains, PROBABILITIES, method="inverted_cdf")
            quantiles = [float(f"{quantile:.5g}") for quantile in quantiles]
            below = [(chains <= quantile).astype(float) for quantile in quantiles]
            rows[f"{variable.name} {k}"] = {
                "quantiles": quantiles,
                "shares": [round(part.mean(), 4) for part in below],
                "ess": [int(array_stats.ess(part, method="mean")) for part in below],
            }
            r_hats.append(array_stats.rhat(chains))
    return rows, int(tree["sample_stats"]["diverging"].sum()), max(r_hats)


def write(references):
    """One line for each element."""
    blocks = []
    for name in filter(references.__contains__, CASES):
        lines = (f'    "{label}": {json.dumps(row)}' for label, row in references[name].items())
        blocks.append(f'  "{name}": {{\n' + ",\n".join(lines) + "\n  }")
    QUANTILES.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def main(names):
    logging.getLogger("pymc").setLevel(logging.ERROR)
    references, poor = json.loads(QUANTILES.read_text()) if QUANTILES.exists() else {}, []
    for name in names or CASES:
        started = time.process_time()
        references[name], divergences, r_hat = reference(CASES[name])
        write(references)
        ess = min(min(row["ess"]) for row in references[name].values())
        print(
            f"{name:20} {divergences} divergences, R-hat {r_hat:.3f}, least ESS {ess:,}, "
            f"{time.process_time() - started:.0f} s",
            flush=True,
        )
        if divergences > MOST_DIVERGENCES or r_hat > HIGHEST_R_HAT or ess < LEAST_ESS:
            poor.append(name)
    return f"Too poor to be references: {', '.join(poor)}" if poor else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
