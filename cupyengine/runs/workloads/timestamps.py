"""The dates of a trace, in whatever spelling a spreadsheet left them."""

import re
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from dateutil import parser

from cupyengine.errors import InputError, shorten

_MEND = "write it as in 2023-11-16 18:15:46.68"
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_NO_DATE = datetime(1, 1, 1)


def elapsed_seconds(path: Path, stamps: Sequence[tuple[int, str]], *, needed: bool) -> list[float]:
    """
    From the earliest of these (line, text) to each. Whether days or months come first is settled by the
    whole column. Where that leaves a doubt, or the unit is unknown, it matters only if they are `needed`.
    """
    if all(_NUMBER.fullmatch(text.strip()) for _, text in stamps):
        if needed:
            line, text = stamps[0]
            raise InputError(f"{path}:{line}: TIMESTAMP {shorten(text)} has no unit; {_MEND}")
        return [0.0] * len(stamps)

    readings = [_read_column(stamps, day_first) for day_first in (False, True)]
    moments = max(readings, key=len)
    if len(moments) < len(stamps):
        line, text = stamps[len(moments)]
        if _read(text, False) or _read(text, True):
            problem = "has its day and month in another order than the rows above"
        else:
            problem = "is not a date with a time"
        raise InputError(f"{path}:{line}: TIMESTAMP {shorten(text)} {problem}; {_MEND}")
    for (line, text), moment in zip(stamps, moments, strict=True):
        if (moment.tzinfo is None) != (moments[0].tzinfo is None):
            raise InputError(f"{path}:{line}: TIMESTAMP {shorten(text)}: give all rows a time zone, or none")
    if needed and all(len(reading) == len(stamps) for reading in readings):
        for (line, text), one, other in zip(stamps, *readings, strict=True):
            if one - readings[0][0] != other - readings[1][0]:
                raise InputError(
                    f"{path}:{line}: TIMESTAMP {shorten(text)} could have the day or the month first; {_MEND}"
                )
    start = min(moments)
    return [(moment - start).total_seconds() for moment in moments]


def _read_column(stamps: Sequence[tuple[int, str]], day_first: bool) -> list[datetime]:
    """Up to the first that cannot be read this way."""
    moments = []
    for _, text in stamps:
        if (moment := _read(text, day_first)) is None:
            break
        moments.append(moment)
    return moments


def _read(text: str, day_first: bool) -> datetime | None:
    text = text.strip()
    if len(text) > 100 or _NUMBER.fullmatch(text):
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    numeric = re.search(r"(?<![\d:./-])(\d\d?)[./-](\d\d?)[./-]\d\d", text)
    try:
        with warnings.catch_warnings(action="error"):  # such as for a time zone that it does not know
            moment = parser.parse(text, default=_NO_DATE, dayfirst=day_first and bool(numeric))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, ArithmeticError, Warning):
        return None
    # dateutil swaps day and month where the order asked for is impossible, which would mix the two orders.
    if moment.year == _NO_DATE.year or (numeric and int(numeric[1 + day_first]) > 12):
        return None
    return moment
