"""ESC-50, ESC-10 and UrbanSound8K: where to get them, and how to read their official folds."""

import re
from dataclasses import dataclass, replace

from esc_cli.data.clips import by_recording, make_clips
from esc_cli.data.listing import Clip, FileIndex, Findings, Listing
from esc_cli.labels.read import annotate
from esc_cli.labels.table import read_table

SAMPLE_RATE = 20_000
FREESOUND = "freesound:"  # groups that mean the same recording in any data set


@dataclass(frozen=True)
class Benchmark:
    url: str
    archive_md5: str | None
    table: str
    table_md5: str | None
    columns: dict[str, list[str]]


_ESC50 = Benchmark(
    url="https://github.com/karolpiczak/ESC-50/archive/33c8ce9eb2cf0b1c2f8bcf322eb349b6be34dbb6.zip",
    # GitHub does not keep an archive's bytes stable, so the table is checked; zip's own CRCs cover the sound.
    archive_md5=None,
    table="meta/esc50.csv",
    table_md5="54a0d0055a10bb7df84ad340a148722e",
    columns={"file": ["filename"], "label": ["category"], "fold": ["fold"], "group": ["src_file"]},
)
BENCHMARKS = {
    "esc50": _ESC50,
    "esc10": replace(_ESC50, columns={**_ESC50.columns, "chosen": ["esc10"]}),
    "urbansound8k": Benchmark(
        url="https://zenodo.org/record/1203745/files/UrbanSound8K.tar.gz?download=1",
        archive_md5="9aa69802bbf37fb986f71ec1483a196e",
        table="metadata/UrbanSound8K.csv",
        table_md5=None,
        columns={"file": ["slice_file_name"], "label": ["class"], "fold": ["fold"], "group": ["fsID"]},
    ),
}


def read_benchmark(index: FileIndex, findings: Findings, name: str | None = None) -> Listing | None:
    """The benchmark that a folder holds, if it holds one."""
    for candidate in [name] if name else BENCHMARKS:
        benchmark = BENCHMARKS[candidate]
        if (index.root / benchmark.table).is_file():
            rows = read_table(index.root / benchmark.table, benchmark.columns, {})
            rows = [row for row in rows if row["chosen"].lower() != "false"]
            clips = make_clips(
                by_recording(annotate(rows, lambda row: [row["label"]]), index, findings), index, findings
            )
            return Listing([replace(clip, group=FREESOUND + clip.group) for clip in clips], candidate, SAMPLE_RATE)
    return _first_release(index)


def _first_release(index: FileIndex) -> Listing | None:
    """ESC's 2015 layout: `001 - Dog bark/<fold>-<Freesound id>-<take>.ogg`."""
    name = {400: "esc10", 2000: "esc50"}.get(len(index.files))
    clips = []
    for path in index.files:
        match = re.fullmatch(r"(\d{3} - [^/]+)/([1-5])-(\d+)-[A-Z]\.\w+", index.name(path))
        if not name or not match:
            return None
        clips.append(Clip(path, match[0], (match[1],), group=FREESOUND + match[3], fold=int(match[2])))
    return Listing(clips, name, SAMPLE_RATE) if name else None
