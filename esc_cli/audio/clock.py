"""The time at which a recording began, on the recorder's own clock: a time zone is neither applied nor kept."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from esc_cli.audio.containers import read_header

_DATE = r"(?P<year>(?:19|20)\d\d)\D?(?P<month>\d\d)\D?(?P<day>\d\d)"
_SHORT_DATE = r"(?P<year>[0-3]\d)(?P<month>\d\d)(?P<day>\d\d)"
_TIME = r"(?P<hour>\d\d)[:._-]?(?P<minute>\d\d)[:._-]?(?P<second>\d\d)"
_FRACTION = r"(?:(?:\.|_?(?=\d{3}(?!\d)))(?P<fraction>\d+))?(?!\d)"
_IN_NAMES = (
    # AudioMoth: 20240425_202300, or with milliseconds 20240425_202300_750. Song Meter: SM3__0__20240425$202300.
    # BAR-LT: S20240425T202300.750000+1000. BirdNET-Pi: 2024-04-25-birdnet-RTSP_1-20:23:00.
    rf"(?<!\d){_DATE}(?:[_$T -]?|-birdnet-(?:RTSP_\d+-)?){_TIME}{_FRACTION}",
    rf"(?<!\d){_SHORT_DATE}[_T-](?=\d{{6}}){_TIME}{_FRACTION}",  # GLIDER_240425_202300
    rf"^\d+\.{_SHORT_DATE}(?=\d{{6}}){_TIME}(?!\d)",  # SoundTrap, after its serial number: 5501.240425202300
)
_IN_CHUNKS = {
    b"guan": rf"(?m)^\s*Timestamp\s*:\s*{_DATE}[T ]{_TIME}{_FRACTION}",
    b"LIST": rf"Recorded at {_TIME} (?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}})[^\0]* AudioMoth",
    b"bext": rf"(?s)^.{{320}}{_DATE}{_TIME}",  # Broadcast Wave's origination date and time
}
# Early AudioMoths: seconds since 1970 in hexadecimal, such as 5E92B380.WAV.
_HEXADECIMAL = re.compile(r"[56][0-9A-F]{7}\.WAV|(?!\d{8})[56][0-9A-F]{7}\.\w+")


def start_time(path: Path) -> datetime | None:
    """From the name, else from a WAV's metadata, which a tool that splits a recording copies into every piece."""
    if _HEXADECIMAL.fullmatch(path.name):
        return datetime.fromtimestamp(int(path.stem, 16), UTC).replace(tzinfo=None)
    for pattern in _IN_NAMES:
        if start := _search(pattern, path.stem):
            return start
    with suppress(OSError):
        chunks = read_header(path).chunks
        for kind, pattern in _IN_CHUNKS.items():
            if kind in chunks and (start := _search(pattern, chunks[kind].decode("latin-1"))):
                return start
    return None


def _search(pattern: str, text: str) -> datetime | None:
    for match in re.finditer(pattern, text):
        year, month, day, hour, minute, second = map(
            int, match.group("year", "month", "day", "hour", "minute", "second")
        )
        fraction = timedelta(seconds=float(f"0.{match.groupdict().get('fraction') or 0}"))
        with suppress(ValueError):
            return datetime(year + 2000 if year < 100 else year, month, day, hour, minute, second) + fraction
    return None


def clock_time(start: datetime | None, seconds: float) -> str | None:
    if start is None:
        return None
    return (start + timedelta(milliseconds=round(1000 * seconds))).isoformat(timespec="milliseconds")


def elapsed(seconds: float) -> str:
    """Such as 0:59:59.000."""
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
