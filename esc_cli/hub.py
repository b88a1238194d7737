"""Fetching pretrained weights from Hugging Face, once."""

import errno
import logging
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from esc_cli.errors import EscError
from esc_cli.files import writing_to

_HUB_SECONDS = 20

_log = logging.getLogger(__name__)  # unless a program says otherwise, a warning goes to stderr
_log.setLevel(logging.WARNING)


def download(source: str, files: list[str], about: str = "", otherwise: str = "") -> Path:
    """The folder of OWNER/NAME[@REVISION] in Hugging Face's own cache. The hub is asked only if a file is missing.

    `about` follows the name in the notice, and `otherwise` the advice in the error.
    """
    from huggingface_hub import constants, model_info, snapshot_download

    name, _, revision = source.partition("@")
    fetch = partial(snapshot_download, name, revision=revision or None, allow_patterns=files)
    with suppress(FileNotFoundError, ValueError):  # not there, or no valid name
        folder = Path(fetch(local_files_only=True))
        if all((folder / file).exists() for file in files):
            return folder
    cache = Path(constants.HF_HUB_CACHE)
    _log.warning("Downloading %s%s from %s into %s. This happens once.", name, about, constants.ENDPOINT, cache)
    _clear_killed_downloads(cache, name)
    try:
        model_info(name, revision=revision or None, timeout=_HUB_SECONDS)  # offline, a download would keep trying
        with writing_to(cache):
            return Path(fetch())
    except Exception as error:  # the hub, its HTTP client and its storage client share no narrower base
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's fault
        if (no_room := os.strerror(errno.ENOSPC)) in str(error):  # the storage client gives only the words
            raise OSError(errno.ENOSPC, no_room, str(cache)) from None
        raise EscError(
            f"Cannot download {name}: {' '.join(str(error).split())[:300]}\n"
            f"Check the name and the network, and repeat the command.{otherwise}"
        ) from None


def _clear_killed_downloads(cache: Path, name: str) -> None:
    """The hub's client neither resumes nor deletes them. One that is still running holds its file's lock."""
    repository = f"models--{name.replace('/', '--')}"
    for part in (cache / repository / "blobs").glob("*.*.incomplete"):
        with suppress(OSError), FileLock(cache / ".locks" / repository / f"{part.name.split('.')[0]}.lock", timeout=0):
            part.unlink()
