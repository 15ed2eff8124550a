"""How numbers are rounded and written.

``rounded`` and ``formatted`` write nan and inf as Python does, for a terminal or a notebook. The
rest write n/a and ∞, for reports, papers and plots.
"""

import numpy as np

_SMALLEST_P_SHOWN = 1e-4


class Number(str):
    """Text that ppmle made from numbers. Any other text may be a user's, and is escaped."""


def rounded(value: float, se: float) -> Number:
    """A number to the third significant digit of its standard error, or else to six digits."""
    if not (np.isfinite(value) and np.isfinite(se) and se > 0):
        return formatted(value, ".6g")
    decimals = 2 - int(np.floor(np.log10(se)))
    if -6 <= decimals <= 7:
        return formatted(round(value, decimals) + 0.0, f".{max(decimals, 0)}f")
    digits = decimals + int(np.floor(np.log10(max(abs(value), se))))
    return formatted(value, f".{min(digits, 14)}e")


def formatted(value: float, spec: str) -> Number:
    """As ``format`` writes it, but with no sign or percent sign on a NaN."""
    return Number("nan" if np.isnan(value) else format(value, spec))


def number(value: float, spec: str) -> Number:
    """A number in this format, with no minus sign if it rounds to zero."""
    return _typeset(formatted(value, spec.replace(".", "z.")))


def estimate(value: float, se: float) -> Number:
    """A number to the third significant digit of its standard error."""
    return _typeset(rounded(value, se))


def with_error(value: float, se: float) -> Number:
    """``1.234 (0.567)``."""
    if se == 0:
        return Number(f"{estimate(value, se)} (fixed)")
    if np.isnan(value):
        return estimate(value, se)
    return Number(f"{estimate(value, se)} ({estimate(se, se)})")


def interval(lower: float, upper: float, se: float) -> str:
    """``(0.123, 2.345)``, or nothing for what is fixed."""
    if se == 0:
        return ""
    if np.isnan(lower) and np.isnan(upper):
        return estimate(np.nan, se)
    # Without a standard error, the limits themselves say how many digits matter.
    if not np.isfinite(se) and (ends := [abs(x) for x in (lower, upper) if np.isfinite(x)]):
        se = (upper - lower) / 4 if len(ends) == 2 else ends[0]
    return Number(f"({estimate(lower, se)}, {estimate(upper, se)})")


def p_value(p: float) -> str:
    if np.isnan(p):
        return ""
    return Number(f"<{_SMALLEST_P_SHOWN:.4f}" if p < _SMALLEST_P_SHOWN else f"{p:.4f}")


def percent(ci_prob: float) -> str:
    return f"{100 * ci_prob:g}%"


def _typeset(text: Number) -> Number:
    return Number(text.replace("nan", "n/a").replace("inf", "∞"))
