import contextlib
import json
import shutil
from datetime import time
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings, strategies

from esc_cli.data.annotated import read_own_labels
from esc_cli.data.clips import FileIndex, Findings
from esc_cli.data.store import Store
from esc_cli.errors import UsageError
from esc_cli.labels.read import read_label_file
from esc_cli.recipe.schema import PrepareRecipe
from esc_cli.spreadsheet import as_text, from_text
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


def read_annotations(path, label_column=None):
    return read_label_file(path, label_column).annotations


def prepared(*words, exit_code=0):
    """Each segment as "file#t=start,end labels", and the messages."""
    shutil.rmtree("out", ignore_errors=True)
    result = esc("prepare", *words, "--out", "out", exit_code=exit_code)
    segments = Store.open(Path("out")).segments if Path("out").exists() else []
    named = [[s.file.replace(".000", ""), *s.labels, *(f"-{name}" for name in s.absent)] for s in segments]
    return list(map(" ".join, named)), result.stderr


def recordings(seconds, *names):
    for seed, name in enumerate(names):
        sounds.save(Path(name), sounds.hiss(seconds, seed + seconds, rate=8000), 8000)


def read(text=None, encoding="utf-8", name="labels.csv", separator=None, findings=None):
    if text is not None:
        Path(name).write_text(text, encoding=encoding, newline="")
    recipe = PrepareRecipe(labels=name, label_separator=separator)
    clips = read_own_labels(FileIndex(Path("audio")), recipe, findings or Findings()).clips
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


def test_a_formula_that_was_never_calculated_is_not_taken_for_an_empty_cell():
    book = openpyxl.Workbook()
    for row in [["file", "label", "start", "end", "note"], [], ["b.wav", "dog", 1, None, "=C3*2"]]:
        book.active.append(row)
    book.active["D3"].number_format = "0.0"
    book.save("labels.xlsx")
    assert read(name="labels.xlsx") == read("file,label,start,end\nb.wav,dog,1,")
    book.active["D3"] = "=C3+1.5"
    book.save("labels.xlsx")
    with pytest.raises(UsageError, match="row 3: its end is a formula with no value"):
        read(name="labels.xlsx")


def test_a_formula_whose_value_is_no_text_is_an_empty_cell():
    with xlsxwriter.Workbook("script.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["file", "label", "start", "end"])
        sheet.write_row(1, 0, ["b.wav", "dog", 1])
        sheet.write_formula(1, 3, '=""', value="nothing")
    with ZipFile("script.xlsx") as script, ZipFile("labels.xlsx", "w") as saved:
        for name in script.namelist():
            saved.writestr(name, script.read(name).replace(b"<v>nothing</v>", b"<v></v>"))  # as Excel stores it
    assert read(name="labels.xlsx") == read("file,label,start,end\nb.wav,dog,1,")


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
        ("file,label,present\nb.wav,dog,perhaps", "row 2: present is 'perhaps'"),
        ("file,label,present\nb.wav,dog,yes\nb.wav,dog,no", "row 3: 'dog' is both present and absent.*row 2"),
        ("file,label\nb.wav,#N/A", "row 2: its label is the formula error"),
        ("take,label,start,end\nb.wav,dog,1,2", "'take' seems to name the files"),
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
        ("time_start,time_end", "5,6"),
        ("onset_s,offset_s", "5,6"),
        ("tmin,tmax", "5,6"),
        ("From,To", "5,6"),
        ("eventStart,eventEnd", "5,6"),
    ],
)
def test_other_ways_to_give_times(header, row):
    assert read(f"file,label,{header}\nb.wav,dog,{row}") == [("b.wav", ("dog",), 5, 6)]


@pytest.mark.parametrize("header", ["start_ms,end_ms", "firstSample,lastSample", "Anfang,Ende", "time,score"])
def test_times_that_cannot_be_read_are_not_ignored(header):
    with pytest.raises(UsageError, match=f"'{header.split(',')[0]}' looks like a time"):
        read(f"file,label,{header}\nb.wav,dog,5000,6000\nb.wav,cat,7000,8000")


def test_a_recordings_own_time_and_length_are_only_mentioned():
    findings = Findings()
    assert read("file,label,time,duration\nb.wav,dog,21:30,5", findings=findings) == [("b.wav", ("dog",), 0, None)]
    assert findings.remarks["Columns that look like times, and are not read"] == [
        "labels.csv: time",
        "labels.csv: duration",
    ]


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


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    "notes",
    [["x", '"', "", ""], ['"', "", '"', ""], ['"far', "", 'near"', ""], ['"one\nor, two"', "", '5" wide', '"a ""b"""']],
)
def test_quotation_marks_in_notes_swallow_no_row(separator, notes):
    lines = [
        ["file", "label", "start", "end", "notes"],
        *(["b", "owl", f"{n}", f"{n}.5", note] for n, note in enumerate(notes)),
    ]
    assert [start for _, _, start, _ in read("\n".join(map(separator.join, lines)))] == [0, 1, 2, 3]


def test_every_sheet_is_read_or_named_and_odd_cells_do_no_harm():
    book, findings = openpyxl.Workbook(), Findings()
    book.active.append(["Counted in May"])
    for rows in ([["file", "label", "latin"], ["b.wav", "owl", "#N/A"]], [["species", "path"], ["fox", "c.wav"]]):
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    sheet["XFD1048576"] = " "
    sheet["H2"] = "check this"
    book.save("labels.xlsx")
    assert read(name="labels.xlsx", findings=findings) == [("b.wav", ("owl",), 0, None), ("c.wav", ("fox",), 0, None)]
    assert list(findings.remarks.values())[:2] == [
        ["labels.xlsx, sheet 'Sheet'"],
        ["labels.xlsx, sheet 'Sheet2', row 2"],
    ]


@pytest.mark.parametrize(
    ("name", "encoding"), [("Сова", "cp1251"), ("Γλαύκα", "cp1253"), ("フクロウ", "cp932"), ("狐狸", "gbk")]
)
def test_another_alphabet_is_read_from_utf8_and_never_garbled(name, encoding):
    assert read(f"file;label\nb.wav;{name}")[0][1] == (name,)
    with pytest.raises(UsageError, match=r"labels\.csv .*encoding.*UTF-8"):
        read(f"file;label\nb.wav;{name}", encoding)


@pytest.mark.parametrize("name", ["5°C", "€", "✅", "貉廉哗肥貉廉哗肥貉廉哗肥貉廉"])
@pytest.mark.parametrize("text", ["file,label\nb.wav,{}\n", "0,1,{}\n"])
def test_utf8_is_never_taken_for_windows_1252(text, name):
    Path("labels.csv").write_text(text.format(name), encoding="utf-8")
    assert [found.label for found in read_annotations(Path("labels.csv"))] == [name]


def test_letters_that_look_the_same_are_one_class_and_one_group():
    rows = "night/a.wav,rain,Gen\xe8ve\nb.wav,rain,Gene\u0300ve\nc.wav,ｒａｉｎ,Gen\xe8ve\n"
    assert {labels for _, labels, *_ in read(f"file,label,group\n{rows}")} == {("rain",)}
    assert {found.group for found in read_annotations(Path("labels.csv"))} == {"gen\xe8ve"}


def test_invisible_marks_of_pasted_and_joined_text_are_dropped():
    joined = "file,label\nb.wav,owl\u200b\n\ufefffile,label\n\u202ac.wav,owl\n"
    assert read(joined, findings=(findings := Findings())) == [(name, ("owl",), 0, None) for name in ("b.wav", "c.wav")]
    assert not findings.failures


def test_a_workbooks_hours_and_minutes_are_not_taken_on_trust():
    book = openpyxl.Workbook()
    book.active.append(["file", "label", "start", "end"])
    book.active.append(["b.wav", "owl", time(0, 12), time(0, 15)])
    book.save("labels.xlsx")
    assert [(found.start, found.end) for found in read_annotations(Path("labels.xlsx"))] == [(720, 900)]
    book.active["C2"].number_format = "h:mm"  # as Excel stores a typed 0:12
    book.save("labels.xlsx")
    with pytest.raises(UsageError, match=r"row 2: start '0:12 \(hours and minutes\)'.*Write seconds"):
        read_annotations(Path("labels.xlsx"))


@pytest.mark.parametrize("text", ["", "file,label\n"])
def test_a_table_with_no_rows_is_named(text):
    with pytest.raises(UsageError, match=r"labels\.csv has no rows"):
        read(text)


def test_other_tools_tables():
    Path("audio/day").mkdir()
    Path("audio/day/a.wav").touch()
    kaleidoscope = "FOLDER,IN FILE*,CHANNEL,OFFSET,DURATION,AUTO ID,MANUAL ID\nday,a.wav,0,1.5,2,cat,owl"
    assert read(kaleidoscope) == [("day/a.wav", ("owl",), 1.5, 3.5)]
    assert read("filename\tonset\toffset\tevent_label\nb.wav\t0\t1\tdoor\nc.wav") == [("b.wav", ("door",), 0, 1)]
    findings = Findings()
    assert read("filename,label,start,end\nb,-1,-1.0,-1.0\nc,van,0,2", findings=findings) == [("c.wav", ("van",), 0, 2)]
    assert ["labels.csv, row 2"] in findings.remarks.values()
    tags = read_annotations(write("tags.csv", 'fname,labels,split\nb,"Violin,Music",train\nc,Rain,val'))
    assert [(a.label, a.fold) for a in tags] == [("Violin", 0), ("Music", 0), ("Rain", 1)]
    assert (
        read_annotations(write("scenes.tsv", "filename\tscene_label\tidentifier\nb\tpark\ttown-1"))[0].group == "town-1"
    )


@pytest.mark.parametrize(
    "text",
    [
        "Labels of 2 May\n\n1.5\t2\ta b\n",
        '"1.5"\t"2"\t"a b"\n',
        "1,5;2;a b\n",
        "1.5,2,a b\n",
        "Start\tEnd\tLabel\n1.5\t2\ta b",
    ],
)
def test_audacity_labels_as_people_save_them(text):
    assert [(a.start, a.end, a.label) for a in read_annotations(write("a.txt", text))] == [(1.5, 2, "a b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.x\t2\towl\n3\t4\tfox", "row 1: start '1.x'"),
        ("1\t2\towl\n1 207,5\t1 208\tfox", "row 2: start '1 207,5'"),
        ("1.5\t2\towl\n1,207\t1,208\tfox", "row 2: '1,207' is unclear"),
        (RAVEN.replace("Call", "Species") + "1\tWaveform 1\t1\t\t6\towl", "row 2: it needs both"),
    ],
)
def test_a_damaged_annotation_is_named(text, message):
    with pytest.raises(UsageError, match=f"a.txt, {message}"):
        read_annotations(write("a.txt", text))


@pytest.mark.parametrize(
    ("name", "header"), [("night.csv", "onset_s\toffset_s\tlabel\n"), ("night.ann", ""), ("Labels 1.txt", "")]
)
def test_a_label_file_for_each_recording(name, header):
    recordings(4, "site/night.wav")
    write(f"site/{name}", header + "0\t1\towl\n3\t4\tfox\n")
    assert prepared("site")[0] == ["night.wav#t=0,1 owl", "night.wav#t=1,3", "night.wav#t=3,4 fox"]


def test_a_tables_rows_overlap_as_annotations_do():
    recordings(20, "site/a.wav")
    recordings(6, "site/b.wav")
    write("t.csv", "file,label,start,end\na.wav,rain,,\na.wav,owl,2,3\nb.wav,tap,0,6\nb.wav,owl,2,3")
    assert prepared("site", "--labels", "t.csv")[0] == [
        *("a.wav#t=0,10 owl rain", "a.wav#t=2,3 owl rain", "a.wav#t=10,20 rain"),
        *("b.wav#t=0,6 owl tap", "b.wav#t=2,3 owl tap"),
    ]


def test_ravens_times_run_on_across_files():
    def table(*rows):
        head = "Selection\tBegin Time (s)\tEnd Time (s)\tBegin File\tAnnotation\n"
        return (
            "site",
            "--unannotated",
            "ignore",
            "--labels",
            write("t.txt", head + "".join(f"1\t{row}\n" for row in rows)),
        )

    recordings(5, "site/a.wav", "site/b.wav")
    recordings(20, "site/c.wav")
    assert prepared(*table("1\t2\ta.wav\towl", "7\t8\tb.wav\tfox"))[0] == ["a.wav#t=1,2 owl", "b.wav#t=2,3 fox"]
    assert prepared(*table("1\t2\ta.wav\towl", "27\t28\tc.wav\tfox"))[0][1] == "c.wav#t=17,18 fox"
    # 2 s into c.wav if b.wav was open too, and 7 s if not.
    assert "File Offset" in prepared(*table("1\t2\ta.wav\towl", "12\t13\tc.wav\tfox"), exit_code=2)[1]


def test_moved_raven_tables_with_no_labels_are_one_class_of_the_recordings_beside_them():
    recordings(3, "sites/1/night.wav", "sites/2/night.wav")
    for site in (1, 2):
        head = "Selection\tView\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tBegin Path\tFile Offset (s)\n"
        write(f"sites/{site}/wren.selections.txt", f"{head}1\tWaveform 1\t0\t{site}\t90\tE:\\Data\\night.wav\t0")
    assert prepared("sites")[0] == [
        *("1/night.wav#t=0,1 event", "1/night.wav#t=1,3", "2/night.wav#t=0,2 event", "2/night.wav#t=2,3")
    ]
    write("sites/1/wren.selections.txt", RAVEN + "1\tWaveform 1\t1\t0\t1\towl")
    assert "--label-column: Call" in prepared("sites", exit_code=2)[1]


def test_times_in_samples_are_refused_before_decoding(monkeypatch):
    recordings(5, "site/a.wav")
    monkeypatch.delattr("esc_cli.data.ingest.Ingester.run")
    write("t.csv", "file,label,start,end\na.wav,owl,0,8000\na.wav,fox,16000,24000")
    assert "t.csv, row 2: 8,000 s lies far past" in prepared("site", "--labels", "t.csv", exit_code=2)[1]


def test_a_table_can_say_what_is_absent():
    recordings(9, "site/a.wav")
    said = [("owl", 0, 2, True), ("owl", 1, 3, False), ("fox", 4, 5, True), ("fox", 5, 6, None), ("", 6, 7, False)]
    rows = ("owl,0,2,yes", "owl,1,3,no", "fox,4,5,yes", "fox,5,6,unsure", ",6,7,no", "cat,8,9,no")
    table = write("t.csv", "file,label,start,end,present\n" + "".join(f"a.wav,{row}\n" for row in rows))
    assert [(a.label, a.start, a.end, a.present) for a in read_annotations(table)][:5] == said
    segments, messages = prepared("site", "--labels", table)
    assert segments == ["a.wav#t=0,2 owl", "a.wav#t=1,3 -owl", "a.wav#t=4,5 fox", "a.wav#t=6,7"]
    assert "t.csv, row 5" in messages and "only ever absent (1):\n  cat" in messages
    store = Store.open(Path("out"))
    assert [s.judged_for(store.classes) for s in store.segments] == [["fox", "owl"], ["owl"], *[["fox", "owl"]] * 2]
    assert list(map(store.is_background, store.segments)) == [False, False, False, True]
    assert store.task_name == "multi-label"


def test_unsure_time_is_not_background_and_the_only_class_absent_is():
    recordings(6, "site/a.wav")
    write("site/a.csv", "start,end,label,present\n0,1,owl,1\n1,3,owl,unsure\n3,4,owl,FALSE")
    assert prepared("site")[0] == ["a.wav#t=0,1 owl", "a.wav#t=3,4 -owl", "a.wav#t=4,6"]
    prepared("site", "--unannotated", "ignore")
    assert Store.open(Path("out")).has_background


@given(strategies.text("'+=-@ a", max_size=5))
def test_text_comes_back_from_a_spreadsheet_cell(text):
    assert from_text(as_text(text)) == text


@pytest.mark.parametrize("names", ["c", "abcd"])
@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl", "json", "raven", "audacity"])
def test_what_predict_writes_is_read_back(kind, names):
    from esc_cli.inference.classifier import Prediction
    from esc_cli.inference.events import Event
    from esc_cli.inference.formats import WRITERS, Outcome

    events = {"a": [Event(1, 2, "Speech", 0.9)], "c": [Event(0, 1, "+call", 0.9), Event(2, 3, "Speech, male", 0.8)]}
    recordings(4, *(f"site/{name}.wav" for name in names if name != "d"))
    outcomes = [
        Outcome("site/d.wav", None, "site/d.wav does not exist")
        if name == "d"
        else Outcome(f"site/{name}.wav", Prediction(4, None, [], events.get(name, [])))
        for name in names
    ]
    if kind == "json":
        text = json.dumps([outcome.to_record() for outcome in outcomes], indent=1)
    else:
        writer = WRITERS[kind](4000, None)
        text = writer.header() + "".join(map(writer.whole, outcomes))
    segments, _ = prepared("site", "--labels", write("found.out", text), "--unannotated", "ignore")
    assert segments == [f"{n}.wav#t={e.start},{e.end} {e.label}" for n in names for e in events.get(n, [])]


def test_a_label_track_that_could_be_any_recordings_is_refused():
    recordings(4, "site/a.wav", "site/b.wav")
    write("found.txt", "1.000\t2.000\towl\n")
    assert "found.txt does not say which" in prepared("site", "--labels", "found.txt", exit_code=2)[1]
