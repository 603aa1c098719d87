"""Timestamps as logs print them: with a date, without a year, or since boot."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LEAP_YEAR = 2000  # stands in for a missing year, so that February 29 is a date
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

MONTH = rf"(?P<month>{'|'.join(name.title() for name in _MONTHS)})"
CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d+)?)"
ISO = (
    rf"(?P<year>\d{{4}})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)[T ]{CLOCK}"
    r"(?P<zone>Z|[-+]\d\d:?\d\d| UTC)?"
)
CTIME = rf"[A-Z][a-z]{{2}} {MONTH} +(?P<day>\d\d?) {CLOCK} (?:[A-Z]{{3,4}} )?(?P<year>\d{{4}})"
# Not dateutil, which takes 70 ms to import and 100 us for each time.
_WHOLE = (
    re.compile(ISO),
    re.compile(CTIME),
    re.compile(
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?:[T ](?P<hour>\d\d?):"
        r"(?P<minute>\d\d))?"
    ),
)


class Time(NamedTuple):
    """A moment. If the log names no time zone, `seconds` reads its clock as UTC."""

    seconds: float
    clock: Literal["date", "yearless", "uptime"]
    has_zone: bool = False

    @property
    def is_wall(self) -> bool:
        return self.clock != "uptime"

    @property
    def datetime(self) -> datetime:
        return _EPOCH + timedelta(seconds=self.seconds)

    def __str__(self) -> str:
        if not self.is_wall:
            return f"boot+{self.seconds:.3f}s"
        text = self.datetime.isoformat(" ", "milliseconds")[:23]
        return text if self.clock == "date" else text[5:]


def from_parts(parts: Mapping[str, str | None]) -> Time | None:
    """Make a time from a pattern's named groups. None if there is no such time."""
    try:
        if uptime := parts.get("uptime") or parts.get("uptime_us"):
            return Time(float(uptime) / (1 if parts.get("uptime") else 1e6), "uptime")
        if epoch := parts.get("epoch"):
            return from_epoch(float(epoch))
        month = (parts["month"] or "").lower()
        year = int(parts.get("year") or _LEAP_YEAR)
        start = datetime(
            year,
            _MONTHS.index(month) + 1 if month.isalpha() else int(month),
            *(int(parts[name] or 0) for name in ("day", "hour", "minute")),  # type: ignore[arg-type]
        ).replace(tzinfo=UTC)
        seconds = start.timestamp() + float((parts.get("second") or "0").replace(",", "."))
    except (ValueError, KeyError):
        return None
    if (zone := parts.get("zone") or "Z")[0] in "+-":
        offset_s = int(zone[1:3]) * 3600 + int(zone[-2:]) * 60
        seconds += offset_s if zone[0] == "-" else -offset_s
    if not 1970 < year < 9000:
        return None
    return Time(seconds, "date" if parts.get("year") else "yearless", bool(parts.get("zone")))


def from_epoch(seconds: float) -> Time | None:
    return Time(seconds, "date", has_zone=True) if 1e8 < seconds < 1e11 else None


def parse(text: str) -> Time | None:
    """Read a time that has its year first, or that is in ctime's format. None for any other."""
    for pattern in _WHOLE:
        if match := pattern.fullmatch(text.strip()):
            return from_parts(match.groupdict())
    return None


@lru_cache(maxsize=64)
def parse_spreadsheet(text: str) -> Time | None:
    """Read a date with the year last, unless the order of its day and month is in doubt."""
    from dateutil import parser  # slow to import, and seldom needed

    if not (date := re.match(r"\d\d?([./-])\d\d?\1\d{4} \d\d?:", text)):
        return None
    orders = [True] if date[1] == "." else [True, False]  # a dotted date always starts with its day
    try:
        readings = {parser.parse(text, dayfirst=is_day_first) for is_day_first in orders}
    except (ValueError, OverflowError):
        return None
    return parse(readings.pop().isoformat()) if len(readings) == 1 else None


def reference(times: Iterable[Time | None]) -> Time | None:
    """Pick the time that lends its year to those without: the latest dated, or else the first."""
    wall = [time for time in times if time and time.is_wall]
    return max((time for time in wall if time.clock == "date"), default=next(iter(wall), None))


def near(time: Time | None, other: Time | None) -> Time | None:
    """Give a time without a year the one that puts it closest to `other`."""
    if not time or not other or time.clock != "yearless":
        return time
    choices = []
    for year in range(other.datetime.year - 1, other.datetime.year + 2):
        try:
            choices.append(time.datetime.replace(year=year).timestamp())
        except ValueError:
            continue
    nearest = min(choices, key=lambda seconds: abs(seconds - other.seconds), default=time.seconds)
    return time._replace(seconds=nearest)


def gap_s(earlier: Time | None, later: Time | None) -> float | None:
    """The seconds from one time to another, or None if their clocks can't be compared."""
    if not earlier or not later or earlier.is_wall != later.is_wall:
        return None
    return later.seconds - earlier.seconds
