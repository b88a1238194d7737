"""Writing that never leaves half a file under its final name, and knowing a file by its contents."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from esc_cli.errors import UsageError


@contextmanager
def atomic(target: Path, keep: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write a file or folder to; it becomes `target` only on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.stem[:60]}.{uuid.uuid4().hex[:8]}.partial{target.suffix}")
    try:
        yield draft
        if not keep:
            return
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            # Without this, a power cut can leave the new name pointing at no data.
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        draft.replace(target)
    finally:
        _remove(draft)


def write_text(target: Path, text: str) -> None:
    with atomic(target) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def exclusive(target: Path, wait: bool = False) -> Iterator[None]:
    """Be the only process that writes `target`, and clear the drafts that a killed one left."""
    from filelock import FileLock, Timeout

    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(target.with_name(f".{target.name}.lock")).acquire(blocking=wait)
    except Timeout:
        raise UsageError(f"Another esc is writing {target}. Wait for it, or choose another --out.") from None
    with lock:
        beside = [path for path in target.parent.iterdir() if path.name.startswith(f".{target.stem[:60]}.")]
        inside = list(target.iterdir()) if target.is_dir() else []
        for path in beside + inside:
            if path.match(".*.????????.partial*"):
                _remove(path)
        yield


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_bytes(target: Path, data: bytes | memoryview) -> None:
    with atomic(target) as draft:
        draft.write_bytes(data)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def safe_name(text: str) -> str:
    """Users' text as one harmless part of a path."""
    return re.sub(r"[^\w -]", "_", text).strip().encode()[:160].decode(errors="ignore") or "_"
