"""Published data sets and their official folds. AudioSet, VGG-Sound and EPIC-KITCHENS-100 use the user's media."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from esc_cli.data.clips import Clip, FileIndex, Findings, Listing, by_recording, make_clips
from esc_cli.errors import UsageError
from esc_cli.labels.read import annotate, is_label_header
from esc_cli.labels.record import TEST_FOLD, TRAINING_FOLD
from esc_cli.labels.table import Row, Table, has_columns, read_table
from esc_cli.parallel import ordered_map
from esc_cli.tasks import HEAD_MARK, MultiLabel, SeveralHeads, SingleLabel, Task

SAMPLE_RATE = 20_000
FREESOUND = "freesound:"  # groups that mean the same recording in any data set
_VIDEO_SAMPLE_RATE = 16_000

_CLIP_SECONDS = 10
_TEST_SPLIT = re.compile(r"(?<![a-z])(eval|evaluation|test|val|validation)(?:set)?(?![a-z])", re.IGNORECASE)
# As downloaders name them: ID, YID, ID_START, ID_START_END, or a title and [ID].
_YOUTUBE_NAME = re.compile(r"(?:Y|.*\[)?(?P<id>[\w-]{11})\]?(?:[_-](?P<start>\d+(?:\.\d+)?)(?:[_-][\d.]+)?)?", re.ASCII)
_VGG_FILE = re.compile(r"(?P<id>[\w-]{11})_(?P<start>\d{6})\.mp4", re.IGNORECASE)

Labelled = list[tuple[Row, list[str]]]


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
            recordings = by_recording(annotate(rows, lambda row: [row["label"]]), index, findings)
            clips = make_clips(recordings, index, findings)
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


@dataclass(frozen=True)
class _Layout:
    name: str
    task: type[Task]
    is_own_line: Callable[[list[str]], object]
    read: Callable[[list[Path], FileIndex], Labelled]


def read_video_set(labels: Path, index: FileIndex, findings: Findings) -> Listing | None:
    """The set whose annotations `labels` is or holds, if any."""
    tables = _tables_in(labels) if labels.is_dir() else [labels]
    heads = {table: _head(table) for table in tables}
    # Phones name videos as VGG-Sound does, but a user's table has headings.
    tables = [table for table in tables if not any(map(is_label_header, heads[table]))]
    for layout in _LAYOUTS:
        if own := [table for table in tables if any(map(layout.is_own_line, heads[table]))]:
            return _listing(layout, layout.read(own, index), index, findings)
    return None


def _listing(layout: _Layout, labelled: Labelled, index: FileIndex, findings: Findings) -> Listing:
    present = [row for row, _ in labelled if row["file"]]
    if not present:
        example = f", such as {labelled[0][0]['id']}" if labelled else ""
        raise UsageError(f"{index.root} has media for none of the {len(labelled):,} rows of {layout.name}{example}.")
    # Videos vanish from YouTube all the time, so this is no failure.
    if missing := [f"{row.where}: {row['id']}" for row, _ in labelled if not row["file"]]:
        findings.remark(f"Left out of {len(labelled):,} rows, as their media is missing", *missing)
    labels = {row.where: names for row, names in labelled}
    recordings = by_recording(annotate(present, lambda row: labels[row.where]), index, findings)
    clips = make_clips(recordings, index, findings, overlaps=False)  # a benchmark's clips keep their own labels
    if len({clip.fold for clip in clips}) == 2:
        return Listing(clips, layout.name, _VIDEO_SAMPLE_RATE, layout.task.name, TRAINING_FOLD)
    return Listing([replace(clip, fold=None) for clip in clips], layout.name, _VIDEO_SAMPLE_RATE, layout.task.name)


def _audioset(tables: list[Path], index: FileIndex) -> Labelled:
    names = _audioset_names([tables[0].parent, index.root])
    columns = {"id": ["YTID"], "start": ["start_seconds"], "end": ["end_seconds"], "label": ["positive_labels"]}
    rows = [_in_split(row, table.stem) for table in tables for row in read_table(table, columns, {})]
    labelled = []
    for row in _with_youtube_media(rows, index):
        mids = [mid.strip() for mid in row["label"].split(",") if mid.strip()]
        if unknown := [mid for mid in mids if mid not in names]:
            raise row.error(f"'{unknown[0]}' is not in AudioSet's class list.")
        labelled.append((row, [names[mid] for mid in mids]))
    return labelled


def _audioset_names(folders: list[Path]) -> dict[str, str]:
    for table in (table for folder in folders for table in _tables_in(folder)):
        if "class_labels_indices" in table.name.lower():
            rows = read_table(table, {"mid": ["mid"], "name": ["display_name"]}, {})
            return {row["mid"]: row["name"] for row in rows}
    raise UsageError(f"AudioSet names its classes in class_labels_indices.csv. Put that file in {folders[0]}.")


def _is_vggsound_row(line: list[str]) -> bool:
    cells = [cell.strip() for cell in line]
    is_whole_set = re.fullmatch(r"[\w-]{11} [\d.]+", " ".join(cells[:2]))
    return bool(_vggsound_headings(line) and (is_whole_set or _VGG_FILE.fullmatch(cells[0])))


def _vggsound_headings(line: list[str]) -> list[str] | None:
    """Its files have none. `train.csv` and `test.csv` have one layout, and `vggsound.csv` another.

    Not by the id, so that a first row with a damaged one is reported like any other, and not taken for a title.
    """
    cells = [cell.strip().lower() for cell in line]
    if len(cells) >= 2 and cells[0].endswith(".mp4"):
        return ["id", "label"]
    return ["id", "second", "label", "split"] if cells[3:4] in (["train"], ["test"]) else None


def _vggsound(tables: list[Path], index: FileIndex) -> Labelled:
    rows = []
    for table in tables:
        optional = {"second": ["second"], "split": ["split"]}
        for row in read_table(table, {"id": ["id"], "label": ["label"]}, optional, _vggsound_headings):
            if match := _VGG_FILE.fullmatch(row["id"]):
                row = row.changed(id=match["id"], second=match["start"])
            start = row.seconds("second") or 0
            rows.append(_in_split(row.changed(start=start, end=start + _CLIP_SECONDS), row["split"] or table.stem))
    return [(row, [row["label"]]) for row in _with_youtube_media(rows, index)]


def _epic_kitchens(tables: list[Path], index: FileIndex) -> Labelled:
    columns = {name: [name] for name in ("verb", "verb_class", "noun", "noun_class")}
    columns |= {"id": ["video_id"], "start": ["start_timestamp"], "end": ["stop_timestamp"]}
    rows = [_in_split(row, table.stem) for table in tables for row in read_table(table, columns, {})]
    names = {head: _epic_names(rows, head) for head in ("verb", "noun")}
    labelled = []
    for row in rows:
        video = index.find(row["id"], row.where)
        labels = [names[head][row[f"{head}_class"]] for head in names]
        labelled.append((row.changed(file=index.name(video) if video else ""), labels))
    return labelled


def _epic_names(rows: list[Row], head: str) -> dict[str, str]:
    """A class is a number that several words share. It goes by that number and the commonest."""
    words: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if not row[f"{head}_class"].isdecimal():
            raise row.error(f"{head}_class '{row[f'{head}_class']}' is not a whole number.")
        words[row[f"{head}_class"]][row[head].lower()] += 1
    return {number: f"{head}{HEAD_MARK}{int(number)} {used.most_common(1)[0][0]}" for number, used in words.items()}


def _with_youtube_media(rows: list[Row], index: FileIndex) -> list[Row]:
    """Each row with its file, if there is one. Its times stay only where that is a whole video, not the cut clip."""
    files: dict[tuple[str, float | None], Path] = {}
    for path in index.files:
        if match := _YOUTUBE_NAME.fullmatch(path.stem):
            files.setdefault((match["id"], float(match["start"]) if match["start"] else None), path)

    starts = Counter(video for video, _ in {(row["id"], row.span()[0]) for row in rows})

    def located(row: Row) -> Row:
        start = row.span()[0]
        cut = files.get((row["id"], start)) or files.get((row["id"], 1000 * start))
        if (path := cut or files.get((row["id"], None))) is None:
            return row
        times = {"start": "", "end": ""} if cut or (index.seconds(path) or 0) <= _CLIP_SECONDS + 1 else {}
        if times and not cut and starts[row["id"]] > 1:
            return row.changed(id=f"{row['id']} has several clips, so {path.name} needs its start in its name")
        return row.changed(file=index.name(path), group=row["id"], **times)

    return list(ordered_map(located, rows))


def _in_split(row: Row, name: str) -> Row:
    return row.changed(fold=TEST_FOLD if _TEST_SPLIT.search(name) else TRAINING_FOLD)


def _tables_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() == ".csv")


def _head(table: Path) -> list[list[str]]:
    with suppress(UsageError):  # whoever reads it as a table says what is wrong
        return Table(table).first_lines()
    return []


def _has(*headings: str) -> Callable[[list[str]], bool]:
    return lambda line: has_columns(line, {heading: [heading] for heading in headings})


_LAYOUTS = (
    _Layout("audioset", MultiLabel, _has("YTID", "positive_labels"), _audioset),
    _Layout("vggsound", SingleLabel, _is_vggsound_row, _vggsound),
    _Layout("epic-kitchens", SeveralHeads, _has("video_id", "verb_class", "noun_class"), _epic_kitchens),
)
