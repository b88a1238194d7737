import contextlib
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings, strategies

from esc_cli.data.label_table import read_label_table
from esc_cli.data.listing import FileIndex, Findings
from esc_cli.data.store import Store
from esc_cli.errors import UsageError
from esc_cli.labels.formats import read_annotations
from tests import sounds
from tests.conftest import esc

CLEAN = "file,label,start,end\nnight/a.wav,NA,0.5,1.25\nb.wav,01,0,2\nc.wav,Grünspecht,1,75.5\n"
EXPECTED = [("night/a.wav", ("NA",), 0.5, 1.25), ("b.wav", ("01",), 0, 2), ("c.wav", ("Grünspecht",), 1, 75.5)]
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tCall\n"


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):
    Path("audio/night").mkdir(parents=True)
    for name in ("night/a.wav", "b.wav", "c.wav"):
        Path("audio", name).touch()


def read(text=None, encoding="utf-8", name="labels.csv", separator=None, findings=None):
    if text is not None:
        Path(name).write_text(text, encoding=encoding, newline="")
    clips = read_label_table(Path(name), FileIndex(Path("audio")), findings or Findings(), None, separator)
    return [(clip.name, clip.labels, clip.start, clip.end) for clip in clips]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
        CLEAN.replace("file,label,start,end", "File Name,LABEL,Start (s),End_time"),
        "Survey of 2024, by site\n\n" + CLEAN.replace("\nb", "\n,,,\n\nb"),
        CLEAN.replace("night/a.wav", "C:\\Users\\me\\audio\\Night\\A.WAV").replace("b.wav", "./b"),
        CLEAN.replace("75.5", "0:01:15.5"),
        CLEAN.replace("NA,", "NA\xa0,"),
    ],
)
def test_a_table_as_people_save_it(text, encoding):
    assert read(text, encoding) == EXPECTED


def test_a_workbook():
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    for row in [
        ["Survey"],
        [],
        ["file", "label", "start", "end"],
        *([f, labels[0], a, b] for f, labels, a, b in EXPECTED),
    ]:
        sheet.append(row)
    book.save("labels.xlsx")
    assert read(name="labels.xlsx") == EXPECTED


@pytest.mark.parametrize(
    "rows", ["b.wav,dog\nb.wav,cat", "b.wav,dog; cat", "b.wav,cat|dog", 'b.wav,"dog, cat"\nc.wav,dog\na.wav,cat']
)
def test_several_labels_for_a_file(rows):
    assert read("file,label\n" + rows)[0][1] == ("cat", "dog")


def test_a_comma_inside_a_name_stays():
    assert read('file,label\nb.wav,"Wind, light"\nc.wav,rain')[0][1] == ("Wind, light",)
    assert read('file,label\nb.wav,"Wind, light"\nc.wav,"Rain, light"', separator="none")[0][1] == ("Wind, light",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,what\nb.wav,dog", "no column for the label.*file, what.*--label-column"),
        ("file,label,label\nb.wav,dog,cat", "row 1: two columns"),
        ("file,label\nb.wav,dog,cat", "row 2: it has more cells"),
        ('file,label\nb.wav,"dog\nc.wav,cat', "row 2: a cell runs over"),
        ('file,label\nb.wav,"dog, cat"\nc.wav,dog', "row 2: is 'dog, cat' one label or several"),
        ("file,label,start,end\n\nb.wav,dog,soon,3", "row 3: start 'soon' is not a time"),
        ("file,label,start,end\nb.wav,dog,4,3", "row 2: the end"),
        ("file;label;start;end\nb.wav;dog;2.5;1,234", "row 2: '1,234' is unclear"),
        ("file,label,fold\nb.wav,dog,test", "row 2: fold 'test'"),
        ("file,label,fold\nb.wav,dog,1\nc.wav,cat,", "row 3: its fold is empty"),
    ],
)
def test_what_is_unclear_is_named_with_its_row(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_a_namesake_in_another_folder_is_never_taken():
    findings = Findings()
    assert read("file,label\nday/a.wav,dog\nb.wav,\nc.wav,no", findings=findings) == [("c.wav", ("no",), 0, None)]
    assert "row 2: there is no sound file 'day/a.wav'" in findings.failures[0]
    assert list(findings.remarks.values()) == [["labels.csv, row 3"], ["b.wav", "night/a.wav"]]
    Path("audio/day").mkdir()
    Path("audio/day/a.wav").touch()
    with pytest.raises(UsageError, match=r"could be day/a\.wav or night/a\.wav"):
        read("file,label\na.wav,dog")


PIECES = ["b.wav", "c", "dog", ",", ";", "\t", "\n", "\r", '"', "1", ".", ":", "-", "\\", "/", " ", "\0", "e9"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(strategies.lists(strategies.sampled_from(PIECES), max_size=16).map("".join))
def test_any_rows_give_clips_or_a_users_error(rows):
    try:
        assert all(
            labels and (end is None or start <= end) for _, labels, start, end in read("file,label,start,end\n" + rows)
        )
        assert all(found.start < found.end for found in read_annotations(write("a.txt", rows)))
    except UsageError as error:
        assert "labels.csv" in str(error) or "a.txt" in str(error)


def write(name, text):
    Path(name).write_text(text, newline="")
    return Path(name)


def test_audacity_labels_with_frequency_lines_points_and_decimal_commas():
    found = read_annotations(write("a.txt", "1,500000\t2,500000\tgreat tit\r\n\\\t100\t900\r\n5,0\t5,0\towl\r\n"))
    assert [(a.start, a.end, a.label) for a in found] == [(1.5, 2.5, "great tit"), (4.5, 5.5, "owl")]


@given(
    strategies.sampled_from(["", "Begin Time (s)\tEnd Time (s)\tAnnotation\n"]),
    strategies.lists(
        strategies.sampled_from(["1", "2.5", "3,5", "1e9", "-1", "owl", "\\", '"', " ", *"\t\t\t\n"]), max_size=20
    ),
)
def test_any_annotation_text_gives_ordered_spans_or_a_users_error(header, pieces):
    Path("any.txt").write_text(header + "".join(pieces))
    with contextlib.suppress(UsageError):
        assert all(0 <= found.start < found.end for found in read_annotations(Path("any.txt")))


def test_real_raven_tables(real_data):
    empty, full = sorted(real_data.glob("annotations/raven-*.txt"))
    assert read_annotations(empty) == []
    first = read_annotations(full, "species")[0]
    assert (round(first.start, 3), round(first.end, 3), first.label) == (1.898, 4.111, "WOTH")


@pytest.mark.parametrize(("unannotated", "background_seconds"), [("background", 56), ("ignore", 0)])
def test_annotated_recordings(unannotated, background_seconds):
    for name in ("one", "two", "three", "unheard"):
        sounds.save(Path(f"site/{name}.wav"), sounds.scene(20, (5, "beep", 1), (12, "sweep", 1)))
    views = "".join(
        f"1\t{view}\t1\t5\t6\tbeep\n2\t{view}\t1\t12\t13\tSweep\n" for view in ("Waveform 1", "Spectrogram 1")
    )
    write("site/one.Table.1.selections.txt", RAVEN + views)
    write("site/two.txt", "5\t6\tbeep\n12\t13\tsweep\n")
    write("site/three.Table.1.selections.txt", RAVEN)
    result = esc("prepare", "site", "--label-column", "call", "--unannotated", unannotated)
    store = Store.open(Path("data/site"))
    assert [(s.file, s.labels) for s in store.segments if s.labels][2] == ("two.wav#t=5.000,6.000", ["beep"])
    assert len(store.classes) == 2 and "unheard.wav" in result.stderr
    assert sum(s.length for s in store.segments if not s.labels) / sounds.RATE == pytest.approx(
        background_seconds, abs=0.01
    )
    assert all(s.peak < 0.05 for s in store.segments if not s.labels and s.recording != "three.wav")


def test_overlapping_annotations_make_a_multi_label_task():
    sounds.save(Path("site/one.wav"), sounds.scene(10, (2, "beep", 2), (2.5, "sweep", 1)))
    write("site/one.txt", "2\t4\tbeep\n2.5\t3.5\tsweep\n30\t31\tbeep\n")
    assert "past the file's end" in esc("prepare", "site", exit_code=1).stderr
    assert [s.labels for s in Store.open(Path("data/site")).segments if s.labels] == [["beep", "sweep"]] * 2


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Start time (sec),End time (sec)", "5,6"),
        ("start,duration", "5,1"),
        ("offset,duration", "5,1"),
        ("onset,offset", "5,6"),
    ],
)
def test_other_ways_to_give_times(header, row):
    assert read(f"file,label,{header}\nb.wav,dog,{row}") == [("b.wav", ("dog",), 5, 6)]


def test_times_in_an_unknown_unit_are_not_ignored():
    with pytest.raises(UsageError, match="'start_ms' looks like a time"):
        read("file,label,start_ms,end_ms\nb.wav,dog,5000,6000")


def test_a_given_separator_is_one_mark_and_an_empty_column_is_not_the_label():
    assert read('file,label,species\nb.wav,,"great tit, blue tit"', separator=", ")[0][1] == ("blue tit", "great tit")


def test_annotations_never_land_on_another_recording_or_vanish():
    sounds.save(Path("sites/a/0600.wav"), sounds.hiss(45))
    write("sites/a/0600.txt", "0\t40\train\n3\t3.5\towl\n")
    write("sites/a/0600_more.txt", "5\t6\tfox\n")
    Path("sites/b").mkdir()
    write("sites/b/0600.txt", "1\t2\tcat\n")
    result = esc("prepare", "sites", exit_code=1)
    assert "0600_more.txt holds annotations" in result.stderr and "b/0600.txt holds annotations" in result.stderr
    labels = [segment.labels for segment in Store.open(Path("data/sites")).segments if segment.labels]
    assert labels == [["owl", "rain"]] * 2 + [["rain"]] * 3
