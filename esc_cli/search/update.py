"""Bringing an index up to date with a folder: new and changed files are embedded, and removed ones dropped."""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Lock

from esc_cli.audio.decode import Recording
from esc_cli.audio.find import sound_files
from esc_cli.errors import NO_ROOM, AudioError, UsageError
from esc_cli.files import file_digest
from esc_cli.parallel import Rank, ordered_map
from esc_cli.progress import Meter
from esc_cli.search.encoder import Encoder
from esc_cli.search.index import File, Index, Stamp, prefix_of

_SKETCH_BYTES = 2**14


class _Abandoned(Exception):
    """Ends a worker in mid-file once nobody waits for it."""


def listing(folder: Path) -> dict[bytes, str]:
    """Each sound file's absolute path, and its name within the folder."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder." if folder.exists() else f"There is no folder {folder}.")
    os.scandir(folder).close()
    prefix = prefix_of(folder)
    if not (paths := list(map(bytes, sound_files(folder.resolve())))):
        raise UsageError(f"{folder} has no sound files in it.")  # as when its disk is not mounted, so none is dropped
    return {path: os.fsdecode(path[len(prefix) :]).replace(os.sep, "/") for path in paths}


def update(
    index: Index, encoder: Encoder, folder: Path, paths: list[bytes], meter: Meter, rank: Rank
) -> dict[bytes, str]:
    """Returns why each file that failed did. Rank 0 returns only once the others' files are done too."""
    known, failures, pending = {file.path: file for file in index.files()}, {}, {}
    for path in paths:
        try:
            stamp = _stamp(path)
            if path not in known or known[path][1:3] != stamp:
                pending[path] = stamp
        except OSError as error:
            failures[path] = f"cannot be opened: {error.strerror}"
    moved_from = _follow_moves(index, known, pending)
    share = [path for path in paths[rank.index :: rank.count] if path in pending]
    failures |= _embed_all(index, encoder, {path: pending[path] for path in share}, meter)
    if rank.index:
        return failures
    # From the far end, so that this rank helps the others more than it waits for them.
    others = sorted(pending.keys() - set(share), reverse=True)
    failures |= _embed_all(index, encoder, {p: pending[p] for p in others if not index.has(p, pending[p])}, meter)
    prefix, unreadable = prefix_of(folder), tuple(path + os.sep.encode() for path in failures)
    gone = [path for path in known.keys() - set(paths) if path.startswith(prefix) and not path.startswith(unreadable)]
    if gone or moved_from or pending.keys() & known.keys():
        index.drop([*gone, *moved_from])
        try:
            index.compact()
        except OSError as error:
            if error.errno not in NO_ROOM:  # dead rows are no reason to stop a search
                raise
    return failures


def _stamp(path: bytes) -> Stamp:
    status = os.stat(path)  # noqa: PTH116  (a Path for each of 60,000 files would take longer than the search)
    return Stamp(status.st_size, status.st_mtime_ns)


def sketch(path: bytes, stamp: Stamp) -> str:
    """Recorders on one schedule give the same names, sizes and times, so some of the sound is in it too."""
    file = Path(os.fsdecode(path))
    digest = hashlib.sha256(repr((file.name, *stamp)).encode())
    with file.open("rb") as opened:
        for quarter in range(4):
            opened.seek(stamp.size * quarter // 4)
            digest.update(opened.read(_SKETCH_BYTES))
    return digest.hexdigest()[:32]


def _follow_moves(index: Index, known: dict[bytes, File], pending: dict[bytes, Stamp]) -> list[bytes]:
    """Take moved files out of `pending` without reading them whole. Returns the places that they have left."""
    stamps = {file[1:3] for file in known.values()} if pending else set()
    sketches, moves = {file.sketch: file for file in known.values()} if pending else {}, {}
    for path, stamp in pending.items():
        with suppress(OSError):  # it is named when its turn comes
            if stamp in stamps and (earlier := sketches.get(sketch(path, stamp))):
                moves[path] = earlier
    if moves and index.link(earlier._replace(path=path) for path, earlier in moves.items()) == len(moves):
        for path in moves:
            del pending[path]
    return [earlier.path for earlier in moves.values() if not os.path.lexists(earlier.path)]


def _embed_all(index: Index, encoder: Encoder, pending: dict[bytes, Stamp], meter: Meter) -> dict[bytes, str]:
    if not pending:
        return {}
    _ = encoder.scorer.encoder  # loaded once, before the threads
    meter.start(f"Indexing {len(pending):,} file(s)", sum(stamp.size + 1 for stamp in pending.values()))
    abandoned, one_at_a_time = Event(), Lock()

    def attempt(path: bytes) -> str | None:
        reported = 0.0

        def report(share: float) -> None:
            nonlocal reported
            if abandoned.is_set():
                raise _Abandoned
            with one_at_a_time:
                meter.advance((pending[path].size + 1) * (share - reported))
            reported = share

        try:
            with index.claim(path):
                if not index.has(path, pending[path]):
                    _embed(index, encoder, path, pending[path], report)
        except AudioError as error:
            return str(error)
        finally:
            report(1)
        return None

    try:
        return {path: why for path, why in zip(pending, ordered_map(attempt, pending), strict=True) if why}
    finally:
        abandoned.set()
        meter.start("", None)


def _embed(index: Index, encoder: Encoder, path: bytes, stamp: Stamp, report: Callable[[float], None]) -> None:
    with Recording(Path(os.fsdecode(path))) as recording, index.spool() as packed:
        try:
            file = File(path, *stamp, sketch(path, stamp), file_digest(recording.path)[:32])
        except OSError as error:
            raise AudioError(f"cannot be read: {error.strerror}") from None
        if index.link([file]):
            return
        frames, unheard = (recording.declared_seconds or float("inf")) * recording.rate, 0
        for window in encoder.windows(recording):
            if window:
                packed.write(encoder.layout.pack(window))
            else:
                unheard += 1
            report(min(1, recording.frames_read / frames))
        with suppress(OSError):
            if _stamp(path) != stamp:  # still being written, so these are not the vectors of that digest
                file = file._replace(digest=uuid.uuid4().hex)
        note = f"is not searched in {unheard:,} window(s), where {encoder.deaf_note}" if unheard else None
        index.add(file, packed, recording.frames_read / recording.rate, recording.damage, note)
