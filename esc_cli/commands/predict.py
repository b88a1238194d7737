import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from esc_cli.commands.display import TerminalMeter, printable, say

if TYPE_CHECKING:
    from esc_cli.inference.classifier import Classifier
    from esc_cli.inference.formats import Writer
    from esc_cli.inference.journal import Journal

_FORMAT_OF_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_FOLDER = click.Path(path_type=Path)


@click.command(short_help="Name the sounds in files, folders or a live stream.")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("--model", metavar="RUN|FILE.onnx", help="[default: the bundled model, with ESC-50's classes]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "jsonl", "csv", "raven", "audacity"]),
    help="[default: table, or by --out's extension]",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Write to this file. After a kill, the same command resumes.",
)
@click.option("--threshold", type=click.FloatRange(0, 1), help="[default: the model's own, for each class]")
@click.option("--classes", metavar="A,B", multiple=True, help="Report only these.")
@click.option("--hop", type=float, metavar="SECONDS", help="Between a recording's windows.  [default: 3/4 of a window]")
@click.option(
    "--merge-gap",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Closer events of a class are one.  [default: 1.5]",
)
@click.option("--channel", type=click.IntRange(1), help="From 1.  [default: all, mixed]")
@click.option("--top", type=click.IntRange(1), help="How many classes to rank.  [default: 5]")
@click.option(
    "--plot",
    type=_FOLDER,
    is_flag=False,
    flag_value="plots",
    metavar="[DIR]",
    help="Draw each file's spectrogram and events.",
)
@click.option(
    "--clips",
    type=_FOLDER,
    is_flag=False,
    flag_value="clips",
    metavar="[DIR]",
    help="Cut each event out, for review.",
)
@click.option("--example", is_flag=True, help="Classify the example sound that ships with esc.")
def predict(
    inputs: tuple[str, ...],
    model: str | None,
    form: str | None,
    out: Path | None,
    plot: Path | None,
    clips: Path | None,
    example: bool,
    classes: tuple[str, ...],
    **options: Any,
) -> None:
    """Show a clip's most probable classes, or a longer recording's events.

    An INPUT is a sound or video file, a folder (searched to any depth), or - for standard input.

    \b
    Examples:
      esc predict --example
      esc predict /media/card --classes dog,chainsaw --out events.csv --clips review/
      arecord -f dat | esc predict -
    """
    from esc_cli.commands.prediction_table import Table
    from esc_cli.inference.batch import Batch, expand
    from esc_cli.inference.classifier import Classifier, Options
    from esc_cli.inference.formats import WRITERS
    from esc_cli.inference.model_file import EXAMPLE_SOUND

    inputs, plot = _reclaim_input(inputs, plot, "plots")
    inputs, clips = _reclaim_input(inputs, clips, "clips")
    out = None if out == Path("-") else out
    files = expand([*inputs, *[str(EXAMPLE_SOUND)] * example], skip=clips)
    if not files:
        raise click.UsageError("Give a sound file or a folder. To try esc without one: esc predict --example")
    if "-" in files and (len(files) > 1 or plot or clips):
        raise click.UsageError("Standard input is read once and alone: no other INPUT, --plot or --clips.")
    if plot and plot.suffix.lower() == ".png" and len(files) > 1:
        raise click.UsageError(f"Each file gets a picture, so give --plot a folder, not {plot}.")
    chosen = Options(classes=classes, **{key: value for key, value in options.items() if value is not None})
    # Several files keep the cores busy by themselves, and a live stream needs little.
    classifier = Classifier(model, chosen, threads=None if len(files) == 1 and files != ["-"] else 1)
    say(f"Model: {classifier.info.name}" + (f" ({classifier.scorer.path})" if model else " (ships with esc)"))
    form = form or _FORMAT_OF_SUFFIX.get(out.suffix.lower() if out else "", "table")
    writer = (WRITERS | {"table": Table})[form](classifier.info.bandwidth_hz, chosen.channel)

    if files == ["-"]:
        failures = _follow(classifier, writer, out)
    else:
        settings = {"format": form, "plot": str(plot), "clips": str(clips), **vars(chosen)}
        settings["model"] = out and classifier.scorer.digest()
        with TerminalMeter() as meter, _destination(out, settings, files) as (write, journal):
            write(writer.header())
            failures = 0
            for outcome in Batch(classifier, files, plot, clips).outcomes(meter, journal):
                if not out and sys.stdout.isatty():
                    meter.clear()
                write(writer.whole(outcome))
                if outcome.error:
                    failures += 1
                    meter.say(f"Error: {outcome.error}")
    for written in filter(None, (out, plot, clips)):
        say(f"Wrote {written}" if written.exists() else f"Nothing to write to {written}")
    if failures:
        if len(files) > 1:
            say(f"{failures:,} of {len(files):,} files could not be read in full.")
        raise SystemExit(1)


def _reclaim_input(inputs: tuple[str, ...], target: Path | None, default: str) -> tuple[tuple[str, ...], Path | None]:
    """In `--clips card1 card2` the option has taken an input for its folder. Sound in it gives that away."""
    from esc_cli.audio.find import is_sound, sound_files
    from esc_cli.inference.review import is_clip

    if target is None or target == Path(default):
        return inputs, target
    if is_sound(target):
        return (str(target), *inputs), Path(default)
    if target.is_dir() and not all(map(is_clip, sound_files(target))):
        raise click.UsageError(
            f"{target} holds recordings, so {default} do not go there. Put the option after the inputs."
        )
    return inputs, target


@contextmanager
def _destination(
    out: Path | None, settings: dict[str, object], files: list[str]
) -> Iterator[tuple[Callable[[str], object], "Journal | None"]]:
    if out is None:
        yield _print, None
        return
    from esc_cli.inference.journal import open_journal

    with (
        open_journal(out, settings, files) as journal,
        journal.output() as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file.write, journal


def _print(text: str) -> None:
    if sys.stdout.isatty():
        text = "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))
    sys.stdout.write(text)
    sys.stdout.flush()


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


def _follow(classifier: "Classifier", writer: "Writer", out: Path | None) -> int:
    """Live sound cannot be heard again, so each event goes straight to its destination."""
    from esc_cli.errors import AudioError, UsageError
    from esc_cli.inference.formats import Outcome

    if out and out.exists():
        raise UsageError(f"{out} exists, and a live stream cannot resume. Choose another --out.")
    with ExitStack() as stack:
        write: Callable[[str], object] = _print
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            write = stack.enter_context(out.open("x", buffering=1, encoding="utf-8", newline="")).write
        stack.enter_context(_interrupt_ends_input())
        write(writer.header())
        try:
            found = classifier.follow("-", lambda event: write(writer.event("-", event)))
            outcome = Outcome("-", found, found.error and f"Standard input {found.error}")
        except AudioError as error:
            outcome = Outcome("-", None, f"Standard input {error}")
        write(writer.end(outcome))
    if outcome.error:
        say(f"Error: {outcome.error}")
    return int(bool(outcome.error))
