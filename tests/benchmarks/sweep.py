"""Fits a few hundred small simulated models, and fails if any takes over five CPU seconds.

    python tests/benchmarks/sweep.py [--seeds FIRST END] [--all] [families]

It lists the fits that are slow or are refused, or with ``--all`` every one. Unix only.
"""

import argparse
import signal
import sys
import time
import warnings
from collections import Counter

import numpy as np
from small_models import FAMILIES, declared
from threadpoolctl import threadpool_limits

import ppmle

MOST_SECONDS, LISTED_SECONDS, PATIENCE = 5.0, 2.5, 8.0


class Stopped(BaseException):
    """No handler within a fit catches it."""


def stop(*_):
    raise Stopped


def timed_fit(model):
    """The CPU seconds, the status or the kind of error, and the log-likelihood."""
    started = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        fit = ppmle.fit(model, progressbar=False)
        outcome = str(fit.status), fit.loglik
    except (Stopped, Exception) as error:
        outcome = type(error).__name__, getattr(error, "loglik", np.nan)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - started, *outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 8))
    parser.add_argument("--all", action="store_true")
    options = parser.parse_args()
    families = [f for f in FAMILIES if f.__name__ in options.families or not options.families]
    warnings.simplefilter("ignore", ppmle.FitWarning)
    signal.signal(signal.SIGPROF, stop)
    timed_fit(declared(FAMILIES[0], 0)[0])  # Loads the libraries.
    times, outcomes = [], Counter()
    for seed in range(*options.seeds):
        for family in families:
            model, data = declared(family, seed)
            seconds, outcome, loglik = timed_fit(model)
            times.append(seconds)
            outcomes[outcome] += 1
            if options.all or seconds > LISTED_SECONDS or outcome not in ppmle.Status:
                case = f"{family.__name__} {seed} ({data.n} rows, {data.trouble})"
                print(f"{seconds:5.1f} s  {case}: {outcome}, {loglik:.4f}", flush=True)
    n_slow = sum(seconds > MOST_SECONDS for seconds in times)
    median, most, longest = np.percentile(times, [50, 95, 100])
    print(
        f"{len(times)} fits: median {median:.2f} s, 95% within {most:.1f} s, longest "
        f"{longest:.1f} s; {n_slow} over {MOST_SECONDS:g} s. {dict(outcomes)}"
    )
    return 1 if n_slow else 0


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
