"""Drawing: results on stdout, progress and messages on stderr. Users' text is never markup or a control code."""

import os
import re
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self, TextIO

import click

from esc_cli.parallel import current_rank
from esc_cli.progress import Meter, spoken_duration

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 0.5  # work that is over by then shows no progress
_LINE_EVERY_SECONDS = 30  # where stderr is no terminal
_PIPED_WIDTH = 200
_NARROWEST_NAMES = 10


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def show(text: str = "", bold: bool = False) -> None:
    click.secho(_fitted(printable(text), sys.stdout), bold=bold or None)


def say(message: str) -> None:
    click.echo(_fitted(printable(message), sys.stderr), err=True)


def _fitted(text: str, stream: TextIO) -> str:
    """A terminal would break a long line in mid-word. One with a path stays whole, to be copied."""
    if not stream.isatty() or os.sep in text:
        return text
    return textwrap.fill(text, shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False)


def say_next(*commands: Sequence[object]) -> None:
    say("")
    for lead, words in zip(("Next:", "  or:"), commands, strict=False):
        line = " ".join(_quoted(str(word)) for word in words)
        click.echo(printable(f"{lead} esc {line}"), err=True)  # one line, to be copied


def _quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    # cmd.exe knows only double quotes, which no Windows path holds. A backslash before the last would escape it.
    return word if re.fullmatch(r"[\w.:/\\=+-]+", word) else '"' + re.sub(r"(\\+)$", r"\1\1", word) + '"'


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with `>` aligns its column right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, show_header=any(heading.strip(">") for heading in headings), header_style="bold")
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    if console.measure(table, options=console.options.update_width(_PIPED_WIDTH)).maximum > console.width:
        # Gaps and headings give way first, so that no figure is broken.
        table.collapse_padding, table.pad_edge = True, False
        widths = {
            index: max(len(str(text)) for text in (*column.cells, *str(column.header).split()))
            for index, column in enumerate(table.columns)
            if column.justify == "right"
        }
        if sum(widths.get(index, _NARROWEST_NAMES) + 1 for index in range(len(headings))) <= console.width:
            for index, width in widths.items():
                table.columns[index].width = width
    with console.capture() as drawn:
        console.print(table)
    click.echo("\n".join(map(str.rstrip, drawn.get().splitlines())))


class TerminalMeter(Meter):
    """A live bar on a terminal, and an occasional line anywhere else."""

    def __init__(self) -> None:
        self._bar: tuple[Progress, TaskID] | None = None
        self._is_live = sys.stderr.isatty() and not current_rank().index  # torchrun's ranks share one terminal
        self.start("", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def start(self, title: str, total: float | None) -> None:
        self.clear()
        self._title, self._total, self._done = title, total, 0.0
        self._began = self._last_line = time.monotonic()
        if title and total is None and self._is_live:
            self._draw("")

    def advance(self, amount: float = 1, detail: str = "") -> None:
        self._done += amount
        now = time.monotonic()
        if self._total and self._done:
            left = (now - self._began) / self._done * max(0, self._total - self._done)
            detail = ", ".join(
                filter(None, [f"{min(1, self._done / self._total):.0%}", detail, f"{spoken_duration(left)} left"])
            )
        if self._is_live:
            if now - self._began > _QUIET_SECONDS:
                self._draw(detail)
        elif detail and now - self._last_line > _LINE_EVERY_SECONDS:
            self._last_line = now
            say(f"{self._title}: {detail}")

    def say(self, message: str) -> None:
        self.clear()
        say(message)

    def emit(self, text: str) -> None:
        """Results, as they come. Only a terminal gets control codes escaped."""
        if sys.stdout.isatty():
            self.clear()
            text = "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))
        sys.stdout.write(text)
        sys.stdout.flush()

    def clear(self) -> None:
        """Take the bar off the screen; the next advance draws it again."""
        if self._bar:
            self._bar[0].stop()
            self._bar = None

    def _draw(self, detail: str) -> None:
        if not self._bar:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(20),
                TextColumn("{task.fields[detail]}", markup=False),
            )
            bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
            )
            self._bar = bar, bar.add_task(printable(self._title), total=self._total, detail="")
            bar.start()
        self._bar[0].update(self._bar[1], completed=self._done, detail=printable(detail))
