"""Hits as text for other programs, and as clips."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache
from itertools import accumulate
from pathlib import Path

from esc_cli.audio.clock import clock_time, start_time
from esc_cli.audio.write import write_wav
from esc_cli.errors import AudioError, UsageError
from esc_cli.files import atomic, exclusive, refuse_to_overwrite, safe_name
from esc_cli.inference.excerpts import output_stem
from esc_cli.labels.record import RAVEN_HEADER, Annotation, raven_line
from esc_cli.search.archive import Archive, Hit
from esc_cli.search.stretch import read_stretch
from esc_cli.spreadsheet import csv_line

_FORMAT_OF_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".tsv": "raven"}
_MARGIN_SECONDS, _LONGEST_CLIP_SECONDS = 0.5, 60


def choose_format(asked: str | None, out: Path | None) -> str:
    suffix = out.suffix.lower() if out else ""
    if suffix in ("", ".txt"):
        return asked or "table"
    if suffix not in _FORMAT_OF_SUFFIX:
        raise UsageError(f"esc search does not write {suffix} files. Give --out a .csv, .jsonl or .txt.")
    if asked not in (None, _FORMAT_OF_SUFFIX[suffix]):
        raise UsageError(f"A {suffix} file cannot hold --format {asked}. Leave --format out, or give --out a .txt.")
    return _FORMAT_OF_SUFFIX[suffix]


def clock_times(hits: Sequence[Hit]) -> list[str | None]:
    begins = cache(start_time)
    return [clock_time(begins(Path(hit.file)), hit.start) for hit in hits]


def lines(hits: Sequence[Hit], form: str, label: str, archive: Archive) -> Iterator[str]:
    timed = zip(hits, clock_times(hits), strict=True)
    if form == "jsonl":
        yield from (json.dumps(asdict(hit) | ({"clock_time": clock} if clock else {})) + "\n" for hit, clock in timed)
    elif form == "csv":
        yield csv_line("file", "start", "end", "label", "score", "clock_time")
        for hit, clock in timed:
            yield csv_line(hit.file, f"{hit.start:.3f}", f"{hit.end:.3f}", label, hit.score, clock)
    else:
        # Raven lays the files that a table names end to end.
        windows, files = archive.windows, {hit.file for hit in hits}
        lengths = {str(windows.path(number)): entry.seconds for number, entry in enumerate(windows.entries)}
        lengths = {file: seconds for file, seconds in lengths.items() if file in files}
        offsets = dict(zip(lengths, accumulate(lengths.values(), initial=0.0), strict=False))
        yield RAVEN_HEADER
        for rank, hit in sorted(enumerate(hits, 1), key=lambda each: offsets[each[1].file] + each[1].start):
            found = Annotation(hit.file, label, hit.start, hit.end)
            yield raven_line(found, offsets[hit.file], rank, 1, windows.info.bandwidth_hz, hit.score)


def write_new(out: Path, text: str, form: str) -> None:
    """Never over a file that holds something else, which may be somebody's labels."""
    encoding = "utf-8-sig" if form == "csv" and not text.isascii() else "utf-8"  # Excel needs the mark
    with exclusive(out), atomic(out) as draft:
        draft.write_text(text, encoding, "backslashreplace", newline="")
        refuse_to_overwrite(out, draft)


def save_clips(hits: Sequence[Hit], folder: Path, label: str, archive: Archive) -> Iterator[str]:
    """Named as `esc predict --clips` does, so that `esc prepare` keeps a recording's together. Yields each failure."""
    windows = archive.windows
    damaged = {str(windows.path(number)) for number, entry in enumerate(windows.entries) if entry.error}
    for hit in hits:
        start, end = hit.start - _MARGIN_SECONDS, min(hit.end, hit.start + _LONGEST_CLIP_SECONDS) + _MARGIN_SECONDS
        name = f"{output_stem(hit.file)}_{hit.start:.3f}s_p{max(0, hit.score):.2f}.wav"
        try:
            samples, rate = read_stretch(Path(hit.file), max(0, start), end, hit.file in damaged)
        except AudioError as error:
            yield f"{hit.file} {error}"
        else:
            write_wav(folder / safe_name(label) / name, samples, rate)
