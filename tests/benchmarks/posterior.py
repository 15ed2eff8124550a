"""The time that a posterior, a comparison and a sweep take, beside ``pm.sample``'s.

python tests/benchmarks/posterior.py [sample] [compare] [sweep]

Each time is the CPU seconds of a new process on one thread. The clock starts once PyMC is imported
and the model declared, so it includes importing ppmle, from cached bytecode.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pymc as pm

REPEATS, LEAST_ESS = 3, 1000
SAMPLE_TARGETS = {"logit": 5, "30 groups": 2}  # Times as fast as pm.sample.
COMPARE_TARGETS = {"logit": 5, "30 groups": 5, "200 coefficients": 30, "5,000 groups": 30}
SCALES = np.geomspace(0.5, 50, 20)
# The two sides' means agree to this many standard deviations: over four Monte Carlo errors.
AGREEMENT = 0.2
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def logit(rng, rows, columns, scale):
    X = rng.normal(size=(rows, columns))
    y = rng.logistic(X @ rng.normal(0, 1.5 / np.sqrt(columns), columns)) > 0
    pm.Bernoulli("y", logit_p=X @ pm.Normal("b", 0, scale, shape=columns), observed=y)


def poisson(rng, groups):
    """Centred, since with ten rows to a group that is the form in which NUTS does best."""
    group, x = np.repeat(np.arange(groups), 10), rng.normal(size=10 * groups)
    u = pm.Normal("u", pm.Normal("a", 0, 2), pm.HalfNormal("tau", 1), shape=groups)
    y = rng.poisson(np.exp(rng.normal(0.5, 0.6, groups)[group] + 0.3 * x))
    pm.Poisson("y", pm.math.exp(u[group] + pm.Normal("b", 0, 1) * x), observed=y)


def eight_schools(rng):
    theta = pm.Normal("mu", 0, 5) + pm.HalfNormal("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", theta, [15, 10, 16, 11, 9, 11, 10, 18], observed=[28, 8, -3, 7, -1, 1, 18, 12])


MODELS = {
    "logit": partial(logit, rows=300, columns=10, scale=2.5),
    "30 groups": partial(poisson, groups=30),
    "200 coefficients": partial(logit, rows=2000, columns=200, scale=0.1),
    "5,000 groups": partial(poisson, groups=5000),
    "eight schools": eight_schools,
}


def by_nuts(model, **options):
    return pm.sample(model=model, cores=1, random_seed=1, progressbar=False, **options)


def by_ppmle(model, task):
    import ppmle

    fit = ppmle.fit(model, progressbar=False)
    if task == "sweep":
        return ppmle.prior_sweep(
            fit, "tau", pm.HalfNormal.dist, SCALES, var_name="mu", random_seed=1
        )
    if task == "compare":
        return ppmle.compare_posterior(fit, random_seed=1, progressbar=False).idata
    return ppmle.sample(fit, random_seed=1, progressbar=False)


TASKS = {
    # What pm.sample does by default on one core.
    "two chains": partial(by_nuts, chains=2),
    "four chains": partial(by_nuts, chains=4),
    **{task: partial(by_ppmle, task=task) for task in ("sample", "compare", "sweep")},
}


def measure(task, name):
    with pm.Model() as model:
        MODELS[name](np.random.default_rng(0))
    started = time.process_time()
    result = TASKS[task](model)
    found = {"seconds": time.process_time() - started}
    if task == "sweep":
        return found
    from arviz_stats import ess

    posterior = result["posterior"].to_dataset()
    parts = [posterior[key].to_numpy() for key in sorted(posterior)]
    draws = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=-1)
    found["method"] = posterior.attrs.get("sampling_method", "NUTS")
    if task != "compare":
        found["mean"], found["sd"] = draws.mean((0, 1)).tolist(), draws.std((0, 1)).tolist()
    if found["method"] == "NUTS":
        return found | {"ess": min(float(part.min()) for part in ess(posterior).values())}
    # Resampling adds its own error to that of the weights.
    return found | {"ess": 1 / (1 / posterior.attrs["effective_draws"] + 1 / draws[..., 0].size)}


def in_new_processes(task, name, repeats=REPEATS):
    """The quickest run. A first, untimed run of ``pm.sample`` fills PyTensor's cache."""
    command = [sys.executable, "-W", "ignore", __file__, "--measure", task, name]
    environment, runs = (
        os.environ | dict.fromkeys(THREADS, "1") | {"PYTHONDONTWRITEBYTECODE": ""},
        [],
    )
    for _ in range(repeats + (task == "two chains")):
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        runs.append(json.loads(done.stdout.splitlines()[-1]))
    return min(runs[-repeats:], key=lambda run: run["seconds"])


def described(run):
    return f"{run['seconds']:.2f} s" + (f" (ESS {run['ess']:,.0f})" if "ess" in run else "")


def beside_nuts(task, name):
    """ppmle's run and the peer's with two chains, after printing them and that with four."""
    ours = in_new_processes(task, name)
    peers = {chains: in_new_processes(chains, name) for chains in ("two chains", "four chains")}
    print(f"{task}, {name}: {described(ours)}")
    for chains, peer in peers.items():
        ratio = peer["seconds"] / ours["seconds"]
        print(f"    pm.sample, {chains}: {described(peer)}, ratio {ratio:.1f}", flush=True)
    return ours, peers["two chains"]


def sample():
    passed = True
    for name, target in SAMPLE_TARGETS.items():
        ours, peer = beside_nuts("sample", name)
        gaps = (np.array(ours["mean"]) - peer["mean"]) / peer["sd"]
        np.testing.assert_allclose(gaps, 0, atol=AGREEMENT)
        passed &= ours["ess"] >= LEAST_ESS and peer["seconds"] >= target * ours["seconds"]
    return passed


def compare():
    passed = True
    for name, limit in COMPARE_TARGETS.items():
        run = in_new_processes("compare", name, REPEATS if name in SAMPLE_TARGETS else 1)
        print(f"compare, {name}: {described(run)}, by {run['method']}", flush=True)
        passed &= run["seconds"] <= limit
    return passed


def sweep():
    ours, peer = beside_nuts("sweep", "eight schools")
    return ours["seconds"] < peer["seconds"]


def main(names):
    parts = [part for part in (sample, compare, sweep) if not names or part.__name__ in names]
    missed = [part.__name__ for part in parts if not part()]
    return f"Short of the target: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        sys.exit(main(sys.argv[1:]))
