"""The Python API for search, which `esc search` and `esc review` are built on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from esc_cli.errors import UsageError
from esc_cli.parallel import current_rank
from esc_cli.progress import Meter
from esc_cli.search.encoder import Encoder
from esc_cli.search.index import Index
from esc_cli.search.query import Query, embed_words, read_examples
from esc_cli.search.update import listing, update
from esc_cli.search.windows import Span, Windows

MOST_HITS = 10_000

_WINDOWS_A_HIT = 8
_SCORE_SCALE = 15  # standard deviations


@dataclass(frozen=True)
class Hit:
    file: str
    start: float  # seconds
    end: float
    score: float  # under 1, with the folder's ordinary sound at 0. It ranks hits, and is no probability


class Archive:
    """A folder of recordings with its index. The first search brings that up to date, as `update` does."""

    def __init__(
        self,
        folder: str | Path,
        model: str | Path | None = None,
        index: str | Path | None = None,
        meter: Meter | None = None,
    ) -> None:
        self.folder, self.meter = Path(folder), meter or Meter()
        self._names = listing(self.folder)
        if index:
            self.refuse_inside(Path(index), "--index")
        self.encoder = Encoder(model)
        self.index = Index.for_encoder(self.encoder, Path(index) if index else None)
        self.errors: list[str] = []  # a line for each file that could not be read in full
        self._windows: Windows | None = None

    def refuse_inside(self, path: Path, option: str) -> None:
        if path.resolve().is_relative_to(self.folder.resolve()):
            raise UsageError(f"{path} lies among the recordings in {self.folder}. Choose another {option}.")

    @property
    def windows(self) -> Windows:
        return self.update() if self._windows is None else self._windows

    def update(self) -> Windows:
        """Embed new and changed files, and drop removed ones. Under torchrun, only rank 0 waits for them all."""
        if self._windows is not None:
            self._names = listing(self.folder)
        rank = current_rank()
        failures = update(self.index, self.encoder, self.folder, list(self._names), self.meter, rank)
        entries, means, details = self.index.snapshot()
        if not rank.index:
            for path in (path for path in self._names if path not in entries):
                failures.setdefault(path, "was dropped from the index by another esc meanwhile. Repeat the command.")
        own = {name: entries[path] for path, name in self._names.items() if path in entries and path not in failures}
        self.errors = [f"{self.folder / self._names[path]} {why}" for path, why in failures.items()]
        self.errors += [f"{self.folder / name} {entry.error}" for name, entry in own.items() if entry.error]
        if not rank.index:
            for line in self.errors:
                self.meter.say(f"Error: {line}")
            if noted := [name for name, entry in own.items() if entry.note]:
                others = f". So it is with {len(noted) - 1:,} more files" if len(noted) > 1 else ""
                self.meter.say(f"{self.folder / noted[0]} {own[noted[0]].note}{others}.")
        self._windows = Windows(
            self.folder, list(own), list(own.values()), means, details, self.index.layout, self.encoder.info
        )
        return self._windows

    def query(self, text: str | None, like: str | Path | Sequence[str | Path], **options: int) -> Query | None:
        """None where there is nothing to search. Bad words and examples are refused before any file is embedded."""
        like = [like] if isinstance(like, str | Path) else like
        if text is None and not like:
            raise UsageError('Say what to look for: --text "a dog barking", or --like example.wav.')
        words = None if text is None else embed_words(text, self.encoder)
        examples = read_examples(like, self.encoder)
        return Query(self.encoder, self.windows, words, examples, **options) if len(self.windows) else None

    def search(self, text: str | None = None, like: str | Path | Sequence[str | Path] = (), top: int = 20) -> list[Hit]:
        """The events that best fit the words, the examples or both; best first."""
        if not 1 <= top <= MOST_HITS:
            raise UsageError(f"A search gives from 1 to {MOST_HITS:,} hits. For every event, use `esc review`.")
        query, count, spans = self.query(text, like), _WINDOWS_A_HIT * top, []
        while query:
            spans = self.windows.peaks(*query.best(count), top)
            if len(spans) == top or count >= min(len(self.windows), _WINDOWS_A_HIT * MOST_HITS):
                break
            count *= 8  # long events have taken many windows each
        return list(map(self._hit, spans))

    def _hit(self, span: Span) -> Hit:
        score = round(math.tanh(span.score / _SCORE_SCALE), 4)
        return Hit(str(self.windows.path(span.file)), span.start, span.end, score)
