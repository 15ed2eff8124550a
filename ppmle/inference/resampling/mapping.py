"""The one place where replicates are run."""

from collections.abc import Callable

import numpy as np

from ppmle.arrays import Seed
from ppmle.fitting.replication import generator
from ppmle.progress import progress


def map_replicates[T](
    task: Callable[[np.random.Generator], T],
    draws: int,
    random_seed: Seed,
    *,
    title: str = "Refitting",
    progressbar: bool = True,
) -> list[T]:
    """The results of a pure task, each from a generator of its own.

    Replicate k is therefore the same however many there are, and wherever or whenever it runs.
    """
    results = []
    with progress(title, draws, show=progressbar) as advance:
        for rng in generator(random_seed).spawn(draws):
            results.append(task(rng))
            advance("")
    return results
