from pathlib import Path

import click

from esc_cli.commands.display import TerminalMeter, printable, say, say_next, show
from esc_cli.commands.search import query_options


@click.command(short_help="Check hits by ear in a browser, and get a detector.")
@click.argument("source", type=click.Path(path_type=Path), metavar="FOLDER|EVENTS")
@click.option("--name", metavar="LABEL", help="What to call the sound. Alone, it is also its description.")
@query_options
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: reviews/NAME]")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any free one]")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
def review(
    source: Path,
    name: str | None,
    text: str | None,
    like: tuple[str, ...],
    model: str | None,
    index: Path | None,
    out: Path | None,
    port: int,
    no_browser: bool,
) -> None:
    """Listen to clips, and say yes or no to each.

    With a FOLDER, your answers teach a detector, which chooses the next clips. Finishing writes all its detections
    and the model. With the EVENTS that `esc predict` wrote, you check those, class by class.

    Each answer is saved at once, and the same command carries on.

    \b
    Examples:
      esc review card/ --name gunshot --like shot1.wav --like shot2.wav
      esc review card/ --name owl --text "an owl hooting"
      esc review events.csv
    """
    import webbrowser
    from threading import Thread

    from esc_cli.audio.find import is_sound
    from esc_cli.files import exclusive, safe_name
    from esc_cli.parallel import current_rank
    from esc_cli.review.events import EventCheck
    from esc_cli.review.folder import LABELS, ReviewFolder
    from esc_cli.review.learning import ArchiveReview
    from esc_cli.review.server import Server
    from esc_cli.review.session import Session, checked_label
    from esc_cli.runs import MODEL_FILE
    from esc_cli.search.archive import Archive

    if not source.exists() or (source.is_file() and is_sound(source)):
        raise click.UsageError(f"{printable(source)} is neither a folder of recordings nor a table of events.")
    if current_rank().count > 1:
        raise click.UsageError("One person reviews. To share the indexing, give torchrun `esc search --index-only`.")
    if source.is_dir() and name is None:
        raise click.UsageError("Give the sound a --name, such as --name gunshot.")
    if not source.is_dir() and (name or text or like or model or index):
        raise click.UsageError("A table is checked as it is, with no --name, --text, --like, --model or --index.")
    subject = source.name if name is None else checked_label(name)
    out = out or Path("reviews", safe_name(source.stem if name is None else subject))

    with TerminalMeter() as meter, exclusive(out / LABELS):
        folder = ReviewFolder(out, subject, meter)
        folder.clear_drafts()
        if name is None:
            session: Session = EventCheck(source, folder, meter)
        else:
            session = ArchiveReview(Archive(source, model, index, meter), subject, text, like, folder)
        meter.clear()
        server = Server(session, port)
        if folder.answers:
            say(f"Carrying on from the {len(folder.answers):,} answer(s) in {folder.labels}")
        say("The review is at this address. To end it, press Finish there or Ctrl-C here.")
        show(server.address)
        if not no_browser:
            Thread(target=webbrowser.open, args=[server.launch_address], daemon=True).start()
        lines = server.wait(session.finish)
    for line in lines:
        show(line)
    if folder.answers:
        show(f"Your answers: {folder.labels}")
    if (out / MODEL_FILE).exists():
        say_next(["predict", "NEW_RECORDINGS", "--model", out / MODEL_FILE, "--out", "events.csv"])
