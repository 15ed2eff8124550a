"""Single values, such as the labels of coords, as JSON and back."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import pandas as pd


class Scalar(NamedTuple):
    """A type, the plain parts of one of its values, and the value of such parts."""

    kind: type
    parts: Callable[[Any], list[Any]]
    whole: Callable[..., Any]


def _timestamp(text: str, zone: str | None, unit: Any) -> pd.Timestamp:
    moment = pd.Timestamp(text).as_unit(unit)
    return moment.tz_convert(zone) if zone else moment


def _iso(kind: Any) -> Scalar:
    return Scalar(kind, lambda value: [value.isoformat()], kind.fromisoformat)


# A subclass comes before its base. JSON has no NaN or infinity, so those go as text.
SCALARS = {
    "float": Scalar(float, lambda value: [str(value)], float),
    "na": Scalar(type(pd.NA), lambda _: [], lambda: pd.NA),
    "nat": Scalar(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": Scalar(
        pd.Timestamp, lambda t: [t.isoformat(), getattr(t.tz, "key", None), t.unit], _timestamp
    ),
    "duration": Scalar(pd.Timedelta, lambda span: [span.isoformat()], pd.Timedelta),
    "period": Scalar(pd.Period, lambda period: [str(period), period.freqstr], pd.Period),
    "interval": Scalar(pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    "datetime": _iso(dt.datetime),
    "date": _iso(dt.date),
    "time": _iso(dt.time),
    "timedelta": Scalar(dt.timedelta, lambda d: [d.days, d.seconds, d.microseconds], dt.timedelta),
    "bytes": Scalar(bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": Scalar(Decimal, lambda value: [str(value)], Decimal),
    "range": Scalar(range, lambda steps: [steps.start, steps.stop, steps.step], range),
}
