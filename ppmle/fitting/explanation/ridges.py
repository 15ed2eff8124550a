"""The finding of unidentified parameters, with the functions of them that the data determine."""

from collections.abc import Iterator

import numpy as np

from ppmle.findings import Finding
from ppmle.fitting.explanation.diagnosis import Diagnosis
from ppmle.fitting.explanation.runaways import runaway
from ppmle.fitting.quantities.estimable import Ridge
from ppmle.optimize.troubles import Trouble
from ppmle.text.wording import listing


def undetermined(diagnosis: Diagnosis) -> Iterator[Finding]:
    """Lines and ridges, and what is idle with no runaway to explain it."""
    idle = () if any(runaway(diagnosis)) else (Trouble.IDLE,)
    flat = diagnosis.elements(Trouble.LINE, Trouble.RIDGE, *idle)
    flat &= np.isnan(diagnosis.estimates.value) & ~diagnosis.overwritten
    if not flat.any():
        return
    names = diagnosis.labels(flat)
    ridge = Ridge(diagnosis.problem, diagnosis.solution, flat)
    functions, is_collinear = ridge.formulas, ridge.sums is not None
    if (np.count_nonzero(diagnosis.solution.flat, axis=0) > 1).any():
        cause = "a change in one can be made up by the others"
        cause += " (collinearity)" if is_collinear else ""
    else:
        cause = f"the likelihood does not change with {'it' if len(names) == 1 else 'them'}"
    known = f" They do determine {listing(functions, 4)}." if functions else ""
    yield Finding(
        "collinearity" if is_collinear else "flat",
        names,
        f"The data cannot determine {listing(names)}: {cause}.{known} Any other estimates "
        "stand. Drop a parameter, or hold one with fixed=; in the posterior, only the prior "
        "decides this.",
    )
