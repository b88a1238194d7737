"""The index on disk: SQLite says which rows of two arrays belong to which recording.

A recording is known by its contents. Its rows are appended and flushed before the database hears of them, so a kill
loses only the files in hand. Rows are never changed: once enough are dead, the living move to new files.
"""

import errno
import hashlib
import json
import mmap
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from filelock import FileLock

from esc_cli.errors import EscError, UsageError, require_known_format
from esc_cli.files import cache_folder, writing_to
from esc_cli.search.encoder import Encoder, Layout, Records

FORMAT = 1
DATABASE = "index.sqlite"
ARRAYS = ("means", "details")

_DEAD_SHARE = 0.2  # of the rows, above which they are cleared
_COPY_ROWS = 1024
_SCHEMA = """
CREATE TABLE about (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE recordings (digest TEXT PRIMARY KEY, first INTEGER, windows INTEGER, seconds REAL, error TEXT, note TEXT);
CREATE TABLE files (path BLOB PRIMARY KEY, size INTEGER, modified INTEGER, sketch TEXT, digest TEXT);
"""


class Stamp(NamedTuple):
    size: int
    modified: int  # nanoseconds


class File(NamedTuple):
    path: bytes  # absolute
    size: int
    modified: int
    sketch: str  # a digest of its name, stamp and a few pieces, by which it is known again after a move
    digest: str


class Entry(NamedTuple):
    first: int  # row
    windows: int
    seconds: float
    error: str | None  # why part of it could not be read
    note: str | None  # why some sound that was read has no rows
    digest: str


class Summary(NamedTuple):
    folder: Path
    encoder: str
    files: int
    seconds: float
    size: int  # bytes


class Array:
    """A memory-mapped file of records."""

    def __init__(self, path: Path, dtype: np.dtype[Any], rows: int) -> None:
        self._map, self._records = None, np.zeros(0, dtype)
        if rows:
            with path.open("rb") as file:
                self._map = mmap.mmap(file.fileno(), rows * dtype.itemsize, access=mmap.ACCESS_READ)
            self._records = np.frombuffer(self._map, dtype)

    def __getitem__(self, rows: Any) -> Records:
        """A copy. The pages are let go, or a scan would seem to need as much memory as the file has bytes."""
        found: Records = np.take(self._records, rows)
        if self._map and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
        return found


def cached_indexes() -> list[Path]:
    return sorted(path.parent for path in cache_folder().glob(f"index/*/{DATABASE}"))


class Index:
    """Threads, processes and torchrun's ranks may share one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / DATABASE).is_file():
            raise UsageError(f"There is no index in {folder}.")
        with self._transaction() as (_, about):
            require_known_format(f"The index in {folder}", about["format"], FORMAT)
            self.encoder, self.encoder_key = about["encoder"], about["encoder_key"]
            self.layout = Layout(**about["layout"])
        self._clear_leftovers()

    @classmethod
    def for_encoder(cls, encoder: Encoder, folder: Path | None = None) -> "Index":
        folder = folder or cache_folder() / "index" / encoder.key
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            if not (folder / DATABASE).exists():
                about = {"format": FORMAT, "encoder": encoder.name, "encoder_key": encoder.key, "rows": 0}
                (draft := folder / f"{DATABASE}.new").unlink(missing_ok=True)
                with closing(sqlite3.connect(draft)) as database, database:
                    database.executescript(_SCHEMA)
                    _set(database, **about, generation=0, layout=asdict(encoder.layout))
                draft.replace(folder / DATABASE)
        if (index := cls(folder)).encoder_key != encoder.key:
            raise UsageError(
                f"The index in {folder} was made by another encoder, {index.encoder} ({index.encoder_key}). "
                "Give that as --model, or choose another --index."
            )
        return index

    def files(self) -> list[File]:
        with self._transaction() as (database, _):
            return list(map(File._make, database.execute("SELECT * FROM files")))

    def claim(self, path: bytes) -> FileLock:
        """Held while a file is embedded, so that nobody else does the same work."""
        return _lock(self.folder / "locks" / hashlib.sha256(path).hexdigest()[:3])

    def has(self, path: bytes, stamp: Stamp) -> bool:
        with self._transaction() as (database, _):
            query = "SELECT 1 FROM files WHERE path = ? AND size = ? AND modified = ?"
            return bool(database.execute(query, (path, *stamp)).fetchone())

    def link(self, files: Iterable[File]) -> int:
        """Record those files whose sound is in the index already, and count them."""
        with self._transaction() as (database, _):
            query = "REPLACE INTO files SELECT ?, ?, ?, ?, digest FROM recordings WHERE digest = ?"
            return database.executemany(query, files).rowcount

    @contextmanager
    def spool(self) -> Iterator[IO[bytes]]:
        """For a recording's packed windows, until `add` takes them."""
        with writing_to(self.folder), tempfile.SpooledTemporaryFile(2**24, dir=str(self.folder)) as file:
            yield file

    def add(self, file: File, packed: IO[bytes], seconds: float, error: str | None, note: str | None) -> None:
        size = self.layout.window.itemsize
        windows = packed.tell() // size
        packed.seek(0)
        blocks = (np.frombuffer(data, self.layout.window) for data in iter(lambda: packed.read(_COPY_ROWS * size), b""))
        with self._transaction() as (database, about):
            self._write(about["generation"], about["rows"], blocks)
            entry = (about["rows"], windows, seconds, error, note)
            database.execute("REPLACE INTO recordings VALUES (?, ?, ?, ?, ?, ?)", (file.digest, *entry))
            database.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", file)
            _set(database, rows=about["rows"] + windows)

    def drop(self, paths: Iterable[bytes]) -> None:
        """Forget these files, and all sound that no file holds any longer."""
        with self._transaction() as (database, _):
            database.executemany("DELETE FROM files WHERE path = ?", ((path,) for path in paths))
            database.execute("DELETE FROM recordings WHERE digest NOT IN (SELECT digest FROM files)")

    def compact(self, dead_share: float = _DEAD_SHARE) -> None:
        """If more than this share of the rows is dead, move the living to new files."""
        self._clear_leftovers()
        try:
            with self._transaction() as (database, about):
                living = database.execute("SELECT digest, first, windows FROM recordings ORDER BY first").fetchall()
                firsts = np.cumsum([0, *(windows for *_, windows in living)]).tolist()
                if firsts[-1] < (1 - dead_share) * about["rows"]:
                    generation = about["generation"] + 1
                    self._write(generation, 0, self._blocks(about, rows_of([row[1:] for row in living])))
                    moves = zip(firsts, (digest for digest, *_ in living), strict=False)
                    database.executemany("UPDATE recordings SET first = ? WHERE digest = ?", moves)
                    _set(database, generation=generation, rows=firsts[-1])
        finally:
            self._clear_leftovers()

    def forget(self, folder: Path) -> int:
        """Delete what is kept of the files under a folder, which need not exist any more. Returns their number."""
        paths = [file.path for file in self.files() if file.path.startswith(prefix_of(folder))]
        self.drop(paths)
        self.compact(dead_share=0)
        with self._transaction() as (database, _):
            database.execute("VACUUM")
        return len(paths)

    def snapshot(self) -> tuple[dict[bytes, Entry], Array, Array]:
        """Each file's entry, the means and the details. They stay true whatever is written later."""
        with self._transaction() as (database, about):
            query = (
                "SELECT path, first, windows, seconds, error, note, digest FROM files JOIN recordings USING (digest)"
            )
            return {row[0]: Entry._make(row[1:]) for row in database.execute(query)}, *self._arrays(about)

    def summary(self) -> Summary:
        with self._transaction() as (database, _):
            query = "SELECT count(*), total(seconds) FROM files JOIN recordings USING (digest)"
            size = sum(path.stat().st_size for path in (self.folder / DATABASE, *self.folder.glob("*.vectors")))
            files, seconds = database.execute(query).fetchone()
        return Summary(self.folder, self.encoder, files, seconds, size)

    def _path(self, name: str, generation: int) -> Path:
        return self.folder / f"{name}-{int(generation)}.vectors"

    def _clear_leftovers(self) -> None:
        """The files that a compaction has replaced, or did not finish."""
        with self._transaction() as (_, about):
            for name in ARRAYS:
                for path in set(self.folder.glob(f"{name}-*.vectors")) - {self._path(name, about["generation"])}:
                    with suppress(PermissionError):  # on Windows, while another search has it open
                        path.unlink()

    def _arrays(self, about: dict[str, Any]) -> tuple[Array, Array]:
        try:
            means, details = (
                Array(self._path(name, about["generation"]), self.layout.window[name], about["rows"]) for name in ARRAYS
            )
        except (FileNotFoundError, ValueError):
            raise _damaged(self.folder, "some of its vectors are missing") from None
        return means, details

    def _blocks(self, about: dict[str, Any], rows: Records) -> Iterator[dict[str, Records]]:
        arrays = dict(zip(ARRAYS, self._arrays(about), strict=True))
        for at in range(0, len(rows), _COPY_ROWS):
            yield {name: array[rows[at : at + _COPY_ROWS]] for name, array in arrays.items()}

    def _write(self, generation: int, row: int, blocks: Iterable[Records | dict[str, Records]]) -> None:
        """From this row on, over whatever a killed writer left there."""
        with ExitStack() as stack:
            files = {}
            for name in ARRAYS:
                (path := self._path(name, generation)).touch()
                if path.stat().st_size < (offset := row * self.layout.window[name].itemsize):
                    raise _damaged(self.folder, "some of its vectors are missing")
                files[name] = stack.enter_context(path.open("r+b"))
                files[name].seek(offset)
            for block in blocks:
                for name, file in files.items():
                    file.write(block[name].tobytes())
            for file in files.values():
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def _transaction(self) -> Iterator[tuple[sqlite3.Connection, dict[str, Any]]]:
        with _locked(self.folder), closing(sqlite3.connect(self.folder / DATABASE)) as database, database:
            yield database, {key: json.loads(value) for key, value in database.execute("SELECT * FROM about")}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Have an index to oneself, with SQLite's errors put in a user's terms."""
    try:
        with writing_to(folder), _lock(folder / "index.lock"):
            yield
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith("SQLITE_FULL"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from None
        if error.sqlite_errorname.startswith(("SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")):
            raise EscError(
                f"Cannot write the index in {folder}: {error}. What it holds is kept. "
                "Check its disk's free space and its permissions, and repeat the command."
            ) from None
        raise _damaged(folder, str(error)) from None


def _damaged(folder: Path, cause: str) -> EscError:
    return EscError(f"The index in {folder} is damaged: {cause}. Delete it, and the next search rebuilds it.")


def prefix_of(folder: Path) -> bytes:
    return bytes(folder.resolve()).rstrip(os.sep.encode()) + os.sep.encode()


def rows_of(runs: Sequence[Sequence[int]]) -> Records:
    """Every row of each run, which is its first row and its length."""
    firsts, counts = np.array(runs, np.int64).reshape(-1, 2).T
    return np.asarray(np.repeat(firsts - (counts.cumsum() - counts), counts) + np.arange(counts.sum()))


def _set(database: sqlite3.Connection, **values: object) -> None:
    database.executemany("REPLACE INTO about VALUES (?, ?)", ((key, json.dumps(each)) for key, each in values.items()))


def _lock(path: Path) -> FileLock:
    return FileLock(path, poll_interval=0.005)
