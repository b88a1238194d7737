import io
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from esc_cli.commands.display import TerminalMeter, say, say_next, show_table
from esc_cli.progress import spoken_duration

if TYPE_CHECKING:
    from esc_cli.search.archive import Hit

_PATH = click.Path(path_type=Path)


def query_options(command: Callable[..., None]) -> Any:
    """What `search` and `review` share."""
    for option in (
        click.option("--index", type=_PATH, metavar="DIR", help="Keep the index here.  [default: in your cache]"),
        click.option("--model", metavar="MODEL", help="The encoder: any run or model file.  [default: general]"),
        click.option(
            "--like",
            multiple=True,
            metavar="FILE",
            help="An example: a clip, a folder of clips, or a stretch such as night.wav#t=75,78. May be repeated.",
        ),
        click.option("--text", metavar="WORDS", help="The sound, in a few English words."),
    ):
        command = option(command)
    return command


@click.command(short_help="Find a sound in many recordings, by words or by example.")
@click.argument("folder", type=_PATH, required=False)
@query_options
@click.option("--top", type=click.IntRange(1), default=20, metavar="N", help="How many hits.  [default: 20]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "jsonl", "csv", "raven"]),
    help="[default: table, or by --out's extension]",
)
@click.option("--out", type=_PATH, help="Write the hits to this file.")
@click.option("--clips", type=_PATH, metavar="DIR", help="Cut each hit out.")
@click.option("--index-only", is_flag=True, help="Bring the index up to date, and search for nothing.")
@click.option("--show-index", is_flag=True, help="Show where each index lies, and its size.")
@click.option("--forget", is_flag=True, help="Delete FOLDER's part of each index.")
def search(
    folder: Path | None,
    text: str | None,
    like: tuple[str, ...],
    model: str | None,
    index: Path | None,
    top: int,
    form: str | None,
    out: Path | None,
    clips: Path | None,
    index_only: bool,
    show_index: bool,
    forget: bool,
) -> None:
    """List the events in FOLDER that best fit a description or examples.

    The first search listens to every recording, and keeps an index. Later ones take seconds.

    \b
    Examples:
      esc search card/ --text "a dog barking"
      esc search card/ --like shot1.wav --like shot2.wav --clips hits/
      esc search card/ --like "card/night.wav#t=75,78" --out hits.csv
    """
    from esc_cli.parallel import current_rank
    from esc_cli.search import output
    from esc_cli.search.archive import Archive

    if (index_only or show_index or forget) and (text is not None or like or out or clips or (index_only and forget)):
        raise click.UsageError("--index-only, --show-index and --forget search for nothing, so give one alone.")
    if not folder and (forget or not show_index):
        raise click.UsageError("Give the folder of recordings.")
    if show_index or forget or not folder:
        _manage(index, folder if forget else None)
        return
    out, rank = None if out == Path("-") else out, current_rank()
    form = output.choose_format(form, out)
    with TerminalMeter() as meter:
        archive = Archive(folder, model, index, meter)
        if clips:
            archive.refuse_inside(clips, "--clips")
        if index_only or rank.index:
            archive.update()
        if rank.index:
            return
        hits = [] if index_only else archive.search(text, like, top)
    summary, seconds = archive.index.summary(), sum(entry.seconds for entry in archive.windows.entries)
    scope = f"{spoken_duration(seconds)} in {len(archive.windows.names):,} file(s) with {summary.encoder}"
    say(f"{'Indexed' if index_only else 'Searched'} {scope}. Index: {summary.folder} ({_size(summary.size)})")
    label, errors = text or (Path(like[0].partition("#t=")[0]).stem if like else ""), len(archive.errors)
    if form == "table" and out:
        with redirect_stdout(io.StringIO()) as table:
            _show_hits(hits)
        output.write_new(out, table.getvalue(), form)
    elif out:
        output.write_new(out, "".join(output.lines(hits, form, label, archive)), form)
    elif form != "table":
        meter.emit("".join(output.lines(hits, form, label, archive)))
    elif hits:
        _show_hits(hits)
    for failure in output.save_clips(hits, clips, label, archive) if clips else ():
        say(f"Error: {failure}")
        errors += 1
    for written in filter(None, (out, clips if hits else None)):
        say(f"Wrote {written}")
    if not hits and not index_only:
        say("No hits: there is no sound to search.")
    elif hits and form == "table":
        given = [("--text", text), *(("--like", each) for each in like), ("--model", model), ("--index", index)]
        say_next(["review", folder, "--name", text or "NAME", *(word for pair in given if pair[1] for word in pair)])
    if errors:
        say(f"{errors:,} file(s) could not be read in full.")
        raise SystemExit(1)


def _show_hits(hits: Sequence["Hit"]) -> None:
    from esc_cli.audio.clock import elapsed
    from esc_cli.search.output import clock_times

    clocks = [(clock or "").replace("T", " ")[:19] for clock in clock_times(hits)]
    headings = [">", ">Score", ">Start", ">End", "File", "Clock time"][: 6 if any(clocks) else 5]
    rows = (
        [rank, f"{hit.score:.2f}", elapsed(hit.start)[:-2], elapsed(hit.end)[:-2], hit.file, clock][: len(headings)]
        for rank, (hit, clock) in enumerate(zip(hits, clocks, strict=True), 1)
    )
    show_table(headings, rows)


def _manage(folder: Path | None, forgotten: Path | None) -> None:
    from esc_cli.search.index import Index, cached_indexes

    indexes = list(map(Index, [folder] if folder else cached_indexes()))
    if forgotten:
        say(f"Forgot {sum(index.forget(forgotten) for index in indexes):,} file(s) under {forgotten}.")
    if not indexes:
        say("There is no index in your cache.")
        return
    rows = (
        [s.encoder, f"{s.files:,}", spoken_duration(s.seconds), _size(s.size), s.folder]
        for s in map(Index.summary, indexes)
    )
    show_table(["Encoder", ">Files", ">Sound", ">Size", "Folder"], rows)


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
