"""A column of times, as numbers whose differences are durations."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd

from rayca.core.types import Array
from rayca.data.cells import Cells
from rayca.errors import InputError, quoted

_ORDERS = ("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m %d", "%d %b %Y", "%d %b %y", "%d %B %Y")
_DATES = (
    *(order.replace(" ", mark) for order, mark in product(_ORDERS, "/-. ")),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y", "%d%b%y"),
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_FORMATS = (*_DATES, *map("".join, product(_DATES, (" ", ", ", ":"), _CLOCKS)))
_TRIED = 1000
_HOUR, _FEWEST_STEPS = 3600 * 10**9, 10
_LIKE_A_DATE = re.compile(r"\d{4}-\d\d|\w{1,9}[-/. ]\w{1,9}[-/., ]+\d\d|\d\d?[A-Za-z]{3}\d\d")
_CURE = "Write times as numbers or as 2024-01-31 13:00:00, or give their form, as in --time-format '%d/%m/%Y %H:%M'."


def times(cells: Cells, form: str | None) -> Array:
    """`form` is a format of `strptime`."""
    cells.require(cells.gaps, "{} is not a time", _CURE)
    if pd.api.types.is_timedelta64_dtype(cells.series):
        return cells.series.dt.total_seconds().to_numpy()
    if form is None and pd.api.types.is_integer_dtype(cells.series):
        return cells.series.to_numpy(dtype=np.int64)
    if form is None and (cells.typed or np.isfinite(cells.numbers[0])):
        return cells.finite(~cells.gaps, _CURE)
    codes, distinct = cells.factorised
    texts = [str(cell).strip() for cell in distinct]
    forms = [form] if form and not isinstance(distinct[0], datetime) else _forms_of(texts[0])
    readings = {each: _parsed(texts, each) for each in forms}
    nearest = min(readings.values(), key=lambda stamps: stamps.isna().sum())
    cells.require(nearest.isna()[codes], "{} is not a time" + f" of the form {quoted(form)}" * bool(form), _CURE)
    (one, stamps), *others = [
        (each, _since_first(stamps, cells)) for each, stamps in readings.items() if not stamps.hasnans
    ]
    for other, rival in others:
        if (np.diff(stamps) != np.diff(rival)).any():
            cells.refuse(
                (readings[one] != readings[other])[codes],
                "{} can be read in more than one way",
                f"Say which with --time-format, as in '{one}' or '{other}'.",
            )
    return _steady(stamps[codes], readings[one], codes)


def _steady(time: Array, clock: pd.DatetimeIndex, codes: Array) -> Array:
    """Undo the end of summer time, in rows that are in order: an hour is repeated on a Sunday night."""
    steps = np.diff(time)
    if len(steps) < _FEWEST_STEPS or not 0 < (usual := np.median(steps)) <= _HOUR:
        return time
    jumps = np.flatnonzero(np.abs(steps + _HOUR - usual) < usual / 2)
    then = clock[codes[jumps + 1]] + pd.Timedelta(hours=1)  # some clocks go back at midnight
    back = jumps[(then.hour <= 5) & (then.day_of_week == 6) & np.isin(then.month, (3, 4, 9, 10, 11))]
    if not len(back) or (steps == 0).sum() > len(back):  # in a log with other repeats, this may be one more
        return time
    return time + _HOUR * np.searchsorted(back, np.arange(len(time)))


def _since_first(stamps: pd.DatetimeIndex, cells: Cells) -> Array:
    try:
        return (stamps - stamps.min()).as_unit("ns").asi8
    except (pd.errors.OutOfBoundsTimedelta, OverflowError):
        cells.refuse((stamps == stamps.max())[cells.factorised[0]], "{} is centuries after the first time", _CURE)


def as_dates(texts: list[str], form: str | None) -> Array | None:
    """Return the rank of each text, if most are dates. Of two readings, that with the shorter span is taken."""
    if not texts or not (form or _LIKE_A_DATE.match(texts[0])):
        return None
    forms = [*_forms_of(texts[0]), *filter(None, [form])]
    readings = [_parsed(texts[:_TRIED], each) for each in forms]
    misfits = [(each.isna().mean(), (each.max() - each.min()).days if each.notna().any() else 0) for each in readings]
    if min(misfits)[0] > 0.5:
        return None
    return pd.Series(_parsed(texts, forms[misfits.index(min(misfits))])).rank().to_numpy()


def day_length(cells: Cells) -> int | None:
    """Return how long a day is in what `times` gives for dates. Whole numbers may count days, and others do not."""
    if pd.api.types.is_timedelta64_dtype(cells.series):
        return None
    if cells.table.columns.time_format is None and (cells.typed or np.isfinite(cells.numbers[0])):
        return 1 if cells.series.dtype.kind in "iu" or (cells.numbers == cells.numbers.round()).all() else None
    return 24 * 3600 * 10**9


def _forms_of(text: str) -> list[str]:
    if not _parsed([text], "ISO8601").hasnans:
        return ["ISO8601"]
    forms = []
    for form in _FORMATS:
        with suppress(ValueError):
            datetime.strptime(text, form)
            forms.append(form)
    return forms or ["ISO8601"]


def _parsed(texts: list[str], form: str) -> pd.DatetimeIndex:
    try:
        return pd.to_datetime(texts, format=form, utc=True, errors="coerce")
    except (ValueError, re.error):
        raise InputError(f"--time-format: {quoted(form)} is not a format of strptime.\n{_CURE}") from None
