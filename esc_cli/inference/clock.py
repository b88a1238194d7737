"""The time at which a recording began, where its name says."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import PurePath

# AudioMoth: 20240425_202300.WAV. Song Meter: SMA01_20240425_202300.wav or SM3__0__20240425$202300.wav.
_DATE_AND_TIME = re.compile(r"(?<!\d)((?:19|20)\d\d)-?(\d\d)-?(\d\d)[_$T -]?(\d\d)[:.-]?(\d\d)[:.-]?(\d\d)(?!\d)")
# Early AudioMoths: seconds since 1970 in hexadecimal, such as 5E92B380.WAV.
_HEXADECIMAL = re.compile(r"[56][0-9A-F]{7}\.WAV|(?!\d{8})[56][0-9A-F]{7}\.\w+")


def start_time(file: str) -> datetime | None:
    """On the recorder's own clock: names hold no time zone."""
    stem = PurePath(file).stem
    if _HEXADECIMAL.fullmatch(PurePath(file).name):
        return datetime.fromtimestamp(int(stem, 16), UTC).replace(tzinfo=None)
    match = _DATE_AND_TIME.search(stem)
    try:
        return datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S") if match else None
    except ValueError:
        return None


def clock_time(start: datetime | None, seconds: float) -> str | None:
    if start is None:
        return None
    return (start + timedelta(milliseconds=round(1000 * seconds))).isoformat(timespec="milliseconds")


def elapsed(seconds: float) -> str:
    """Such as 0:59:59.000."""
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
