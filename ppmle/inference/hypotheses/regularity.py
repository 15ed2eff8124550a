"""What the Wald and score tests need of a hypothesis, and the likelihood ratio does not."""

from ppmle.arrays import Mask
from ppmle.fitting.covariance.covariance import lacks_robust_error
from ppmle.fitting.covariance.kinds import why_no_error
from ppmle.inference.hypotheses.boundary import Edge
from ppmle.inference.hypotheses.null import Null
from ppmle.inference.hypotheses.result import Undefined
from ppmle.optimize.constrained.conditions import Conditions

USE_LR = "Use lr_test."


def require_regular(null: Null, edge: Edge, cov_kind: str) -> None:
    """Raises ``Undefined`` if a quadratic form would have no chi-square distribution."""
    if null.endless.any():
        raise Undefined(f"The statistic does not exist at infinity. {USE_LR}")
    if edge.is_degenerate:
        raise Undefined(
            "On this edge the score is zero, or undefined, whatever the data, as it is for a "
            f"standard deviation of 0, so the statistic has no chi-square distribution. {USE_LR}"
        )
    if null.covariance is None or (degeneracy := null.covariance.degeneracy) is None:
        return
    slopes = null.stated.function.jacobian(null.fitted.point, null.fitted.root)
    if (lacking := lacks_robust_error(slopes, degeneracy)).any():
        raise Undefined(why_no_error(cov_kind, tested_labels(null.stated, lacking)))


def tested_labels(stated: Conditions, which: Mask) -> list[str]:
    return [label.rpartition(" = ")[0] for label in stated.keeping(which).labels]
