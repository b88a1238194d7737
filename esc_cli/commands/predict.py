import math
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from esc_cli.commands.display import TerminalMeter, say

_FOLDER = click.Path(path_type=Path)


def _hours(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if found := re.fullmatch(",".join([r"\s*(\d\d?)(?::00)?\s*"] * 3), text):
        day, evening, night = map(int, found.groups())
        if day < evening < (night or 24) <= min(24, day + 23):
            return day, evening, night % 24
    raise click.BadParameter("give three whole hours in rising order, such as 6,18,22.")


@click.command(short_help="Name the sounds in files, folders or a live stream.")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option(
    "--model",
    metavar="MODEL",
    help="`general`, a run or a model file.  [default: the bundled model, with ESC-50's classes]",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "jsonl", "json", "csv", "tsv", "raven", "audacity"]),
    help="[default: table, or by --out's extension]",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Write to this file; .html and .xlsx give a noise survey. After a kill, the same command resumes.",
)
@click.option(
    "--threshold", type=click.FloatRange(0, 1), metavar="P", help="[default: the model's own, for each class]"
)
@click.option("--classes", metavar="A,B", multiple=True, help="Report only these. With `general`, any words.")
@click.option("--hop", type=float, metavar="SECONDS", help="Between windows.  [default: 3/4 of a window; live, 1/10]")
@click.option(
    "--merge-gap", type=click.FloatRange(0), metavar="SECONDS", help="Closer events of a class are one.  [default: 1.5]"
)
@click.option("--min-duration", type=click.FloatRange(0), metavar="SECONDS", help="Drop shorter events.")
@click.option("--channel", type=click.IntRange(1), metavar="N", help="From 1.  [default: all, mixed]")
@click.option("--top", type=click.IntRange(1), metavar="N", help="How many classes to rank.  [default: 5]")
@click.option("--levels", is_flag=True, help="Measure A-weighted levels, and report loud sound that gets no class.")
@click.option("--calibration", type=float, metavar="DB", help="The SPL of a full-scale sine. Implies --levels.")
@click.option("--title", metavar="TEXT", help="Of a survey.  [default: Noise survey]")
@click.option(
    "--periods",
    callback=_hours,
    metavar="D,E,N",
    help="When a survey's day, evening and night begin.  [default: 7,19,23]",
)
@click.option("--no-sound", is_flag=True, help="Leave the excerpts out of a survey's page.")
@click.option(
    "--plot",
    type=_FOLDER,
    is_flag=False,
    flag_value="plots",
    metavar="[DIR]",
    help="Draw each file's spectrogram and events.",
)
@click.option(
    "--clips", type=_FOLDER, is_flag=False, flag_value="clips", metavar="[DIR]", help="Cut each event out, for review."
)
@click.option(
    "--explain",
    type=_FOLDER,
    is_flag=False,
    flag_value="explained",
    metavar="[DIR]",
    help="For a PlayItBack model: draw each playback, and save its sound.",
)
@click.option("--example", is_flag=True, help="Classify the example sound that ships with esc.")
def predict(
    inputs: tuple[str, ...],
    model: str | None,
    form: str | None,
    out: Path | None,
    plot: Path | None,
    clips: Path | None,
    explain: Path | None,
    example: bool,
    classes: tuple[str, ...],
    levels: bool,
    title: str | None,
    periods: tuple[int, int, int] | None,
    no_sound: bool,
    **options: Any,
) -> None:
    """Show a clip's most probable classes, or a longer recording's events.

    An INPUT is a sound or video file, a folder (searched to any depth), or - for standard input.

    \b
    Examples:
      esc predict --example
      esc predict card/ --classes dog,chainsaw --out events.csv --clips review/
      esc predict card/ --model general --classes "a drone,a chainsaw"
      esc predict street/ --calibration 120 --out survey.html
      arecord -f dat | esc predict -
    """
    from esc_cli.audio.levels import unit_of
    from esc_cli.clap.checkpoint import source_of
    from esc_cli.commands.prediction_table import Table
    from esc_cli.inference.batch import Batch, expand
    from esc_cli.inference.classifier import Classifier, Options
    from esc_cli.inference.formats import SURVEY_FORMATS, WRITERS, Writer, choose_format
    from esc_cli.inference.model_file import EXAMPLE_SOUND
    from esc_cli.inference.output import score_share, write_batch, write_live
    from esc_cli.parallel import core_count, current_rank
    from esc_cli.survey.report import Layout

    rank = current_rank()
    inputs, plot = _reclaim_input(inputs, plot, "plots", writes_sound=False)
    inputs, clips = _reclaim_input(inputs, clips, "clips")
    inputs, explain = _reclaim_input(inputs, explain, "explained")
    out = None if out == Path("-") else out
    form = choose_format(form, out)
    files = expand([*inputs, str(EXAMPLE_SOUND)] if example else inputs, skip=[clips, explain])
    if not files:
        raise click.UsageError("Give a sound file or a folder. To try esc without one: esc predict --example")
    if "-" in files and (len(files) > 1 or plot or clips or explain):
        raise click.UsageError("Standard input is read once and alone: no other INPUT, --plot, --clips or --explain.")
    is_survey = form in SURVEY_FORMATS.values()
    if not is_survey and (title or periods or no_sound):
        raise click.UsageError("--title, --periods and --no-sound are for a survey. Give --out a .html or .xlsx.")
    # One value for each meaning, as the journal compares them.
    options["levels"] = levels or is_survey or options["calibration"] is not None or None
    chosen = Options(classes=classes, **{key: value for key, value in options.items() if value is not None})
    if rank.count > 1 and (not out or files == ["-"]):
        raise click.UsageError("Under torchrun, give files and an --out that every rank can reach.")
    # Many files keep the cores busy by themselves.
    classifier = Classifier(model, chosen, threads=math.ceil(core_count() / math.ceil(len(files) / rank.count)))
    if not rank.index:
        where = f" ({classifier.scorer.path})" if model else " (ships with esc)"
        say(f"Model: {classifier.info.name}{'' if model and source_of(model) else where}")
        if not model and sys.stdout.isatty():
            say("--model general knows over 200 sounds, or any that you describe (one download).")
        if classifier.caveat:
            say(classifier.caveat)
    layout = Layout(title or Layout.title, periods or Layout.periods, has_sound=not no_sound)
    writer: Writer
    if form == "html":
        from esc_cli.survey.page import Page

        writer = Page(classifier, layout)
    elif form == "xlsx":
        from esc_cli.survey.workbook import Workbook

        writer = Workbook(classifier, layout)
    elif form == "table":
        writer = Table(classifier.info.bandwidth_hz, chosen)
    else:
        unit = unit_of(chosen.calibration) if chosen.has_levels else None
        writer = WRITERS[form](classifier.info.bandwidth_hz, chosen.channel, unit)
    if chosen.has_levels and chosen.calibration is None and not rank.index:
        say("Levels are relative to full scale. For sound pressure levels, give --calibration.")

    with TerminalMeter() as meter:
        if files == ["-"]:
            with _interrupt_ends_input():
                failures = write_live(classifier, writer, out, meter.emit, meter)
        else:
            batch = Batch(classifier, files, plot, clips, explain, keeps_logs=writer.needs_logs)
            if out and rank.count > 1 and not score_share(batch, writer, out, rank, meter):
                return  # the last rank to finish writes the output
            failures = write_batch(batch, writer, out, meter.emit, meter, after_ranks=rank.count > 1)
    for written in filter(None, (out, plot, clips, explain)):
        say(f"Wrote {written}" if written.exists() else f"Nothing to write to {written}")
    if form == "html" and not no_sound and files != ["-"]:
        say("Its excerpts may hold private speech. To leave them out, repeat the command with --no-sound.")
    if failures:
        if len(files) > 1:
            say(f"{failures:,} of {len(files):,} files could not be read in full.")
        raise SystemExit(1)


@contextmanager
def _interrupt_ends_input() -> Iterator[None]:
    """Ctrl-C is how listening ends. Taken as the end of the stream, it loses no open event."""

    def end_input(*_: object) -> None:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, end_input)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _reclaim_input(
    inputs: tuple[str, ...], target: Path | None, default: str, writes_sound: bool = True
) -> tuple[tuple[str, ...], Path | None]:
    """In `--clips card1 card2` the option has taken an input for its folder. Sound in it gives that away."""
    from esc_cli.audio.find import is_sound, sound_files
    from esc_cli.inference.excerpts import is_clip

    if target is None or target == Path(default):
        return inputs, target
    if is_sound(target):
        return (str(target), *inputs), Path(default)
    is_above_input = not writes_sound and any(Path(name).resolve().is_relative_to(target.resolve()) for name in inputs)
    if target.is_dir() and not is_above_input and not all(map(is_clip, sound_files(target))):
        raise click.UsageError(f"{target} holds recordings, so no output goes there. Put the option after the inputs.")
    return inputs, target
