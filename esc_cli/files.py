"""Writing that never leaves half a file under its final name, and knowing a file by its contents."""

import errno
import hashlib
import logging
import os
import re
import shutil
import time
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from esc_cli.errors import NO_ROOM, UsageError

_DRAFT_TAIL = r"\.[0-9a-f]{8}\.partial"
_STEM_BYTES = 120
_REPLACE_WAITS = (0.02, 0.1, 0.4)  # seconds


@contextmanager
def writing_to(place: Path | str) -> Iterator[None]:
    """Python's error for a full disk names no file, and esc writes to several disks."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and not error.filename:
            error.filename = str(place)
        raise


@contextmanager
def atomic(target: Path, keep: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write a file or folder to; it becomes `target` only on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{_draft_stem(target)}.{uuid.uuid4().hex[:8]}.partial{target.suffix}")
    try:
        with writing_to(target):
            yield draft
            if not keep:
                return
            for file in draft.iterdir() if draft.is_dir() else [draft]:
                # Without this, a power cut can leave the new name pointing at no data.
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        _replace(draft, target)
    finally:
        _remove(draft)


def _draft_stem(target: Path) -> str:
    """Short enough for a file's name, and no other target's."""
    stem = os.fsencode(target.stem)
    return f".{target.stem if len(stem) <= _STEM_BYTES else hashlib.sha256(stem).hexdigest()[:16]}"


def _replace(draft: Path, target: Path) -> None:
    """Windows replaces no folder, not even an empty one, and no file that is open. A virus scanner soon lets go."""
    if draft.is_dir() and target.is_dir():
        target.rmdir()
    for wait in _REPLACE_WAITS:
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(wait)
    try:
        draft.replace(target)
    except PermissionError:
        raise PermissionError(errno.EBUSY, "it is open in another program, or protected", str(target)) from None


def write_text(target: Path, text: str) -> None:
    with atomic(target) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def exclusive(target: Path, wait: bool = False, notice: str = "") -> Iterator[None]:
    """Be the only process that writes `target`, and clear its drafts. `notice` is shown if that takes a wait."""
    from filelock import FileLock, Timeout

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise UsageError(f"Another esc is writing {target}. Wait for it, or choose another --out.") from None
        if notice:
            logging.getLogger(__name__).warning(notice)
        held = lock.acquire()
    with held:
        clear_drafts(target)
        yield


def clear_drafts(target: Path) -> None:
    """Those that a killed process left. Nobody else may be writing `target`."""
    own = re.compile(re.escape(_draft_stem(target)) + _DRAFT_TAIL + re.escape(target.suffix))
    drafts = [path for path in target.parent.iterdir() if own.fullmatch(path.name)]
    if target.is_dir():
        drafts += [path for path in target.iterdir() if re.match(rf"\..*{_DRAFT_TAIL}", path.name)]
    for path in drafts:
        _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_bytes(target: Path, data: bytes | memoryview) -> None:
    with atomic(target) as draft:
        draft.write_bytes(data)


def refuse_to_overwrite(out: Path, draft: Path) -> None:
    if out.exists() and (not out.is_file() or out.read_bytes() != draft.read_bytes()):
        raise UsageError(f"{out} exists, and holds something else. Choose another --out, or delete it.")


def free_path(path: Path, own: Container[str] = ()) -> Path:
    """The path, or the first numbered one beside it, that holds nothing or a file with one of these digests."""
    paths = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    return next(path for path in paths if not path.exists() or (path.is_file() and file_digest(path) in own))


def copy_to_new(source: Path, out: Path) -> None:
    with atomic(out) as draft:
        shutil.copyfile(source, draft)
        refuse_to_overwrite(out, draft)


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("ESC_CACHE_DIR") or user_cache_path("esc")).absolute()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def safe_name(text: str) -> str:
    """Users' text as one harmless part of a path."""
    return re.sub(r"[^\w -]", "_", text).strip().encode()[:160].decode(errors="ignore") or "_"
