"""Fetching a benchmark's archive, and unpacking archives safely."""

import os
import shutil
import tarfile
import zipfile
import zlib
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pooch

from esc_cli.data.benchmarks import Benchmark
from esc_cli.errors import EscError, UsageError
from esc_cli.files import cache_folder
from esc_cli.progress import Meter

MAX_MEMBERS = 5_000_000
MAX_EXPANSION = 200  # times the archive's size, once past the first GiB

_RETRIES = 2
_HEADERS = {"User-Agent": "esc-cli"}  # Zenodo has answered 403 to the default one of `requests`


class _DownloadBar:
    """A Meter in the shape that pooch expects of a progress bar."""

    def __init__(self, meter: Meter, title: str) -> None:
        self.start, self.update = partial(meter.start, title), meter.advance
        self.reset = self.close = lambda: None

    total = property(fset=lambda self, size: self.start(size or None))  # which pooch sets as each try begins


def download(benchmark: Benchmark, meter: Meter) -> Path:
    """The archive, from the cache if it is there."""
    address = urlsplit(benchmark.url)
    name = Path(address.path).name
    cache = pooch.create(
        cache_folder(),
        base_url="",
        registry={name: benchmark.archive_md5 and f"md5:{benchmark.archive_md5}"},
        urls={name: benchmark.url},
        retry_if_failed=_RETRIES,
    )
    pooch.get_logger().setLevel("ERROR")
    bar = _DownloadBar(meter, f"Downloading from {address.hostname}")
    try:
        return Path(
            cache.fetch(name, downloader=pooch.HTTPDownloader(bar, chunk_size=2**18, timeout=30, headers=_HEADERS))
        )
    except ValueError:
        cause = "what arrived has the wrong checksum"
    except OSError as error:
        if error.errno:
            raise  # the disk's fault, not the network's
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"the server answered {status}" if status else "the connection failed"
    raise EscError(
        f"Cannot download {benchmark.url}: {cause}, in {_RETRIES + 1} tries.\n"
        "Check the network and try again, or fetch it another way and run: esc prepare PATH/TO/ARCHIVE"
        + (" --benchmark esc10" if "chosen" in benchmark.columns else "")
    )


def unpack_download(benchmark: Benchmark, archive: Path, target: Path) -> Path:
    """Unpack and verify. A bad archive leaves the cache, so that the next try fetches it anew."""
    try:
        root = unpack(archive, target)
        table = root / benchmark.table
        if not table.is_file() or benchmark.table_md5 not in (None, pooch.file_hash(table, "md5")):
            raise UsageError(f"its {benchmark.table} is missing or has the wrong checksum.")
    except UsageError as error:
        archive.unlink()
        raise EscError(f"The download from {benchmark.url} is not sound: {error} Try again.") from None
    return root


def unpack(archive: Path, target: Path) -> Path:
    """Unpack a zip or tar, only ever inside `target`. Returns the folder that holds its contents."""
    allowed = max(2**30, MAX_EXPANSION * archive.stat().st_size)
    free, size, members = shutil.disk_usage(target).free, 0, 0

    def admit(name: str, member_size: int) -> None:
        nonlocal size, members
        size, members = size + member_size, members + 1
        if not Path(os.path.normpath(target / name)).is_relative_to(os.path.normpath(target)):
            raise UsageError(f"{archive} holds '{name}', which would land outside its folder.")
        if size > allowed or members > MAX_MEMBERS:
            raise UsageError(f"{archive} expands beyond belief. If you trust it, unpack it and give the folder.")
        if size > free:
            raise EscError(f"Unpacking {archive} needs more than the {free >> 20:,} MiB free in {target.parent}.")

    def copy_out(tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        """Only contents are taken, never a device or a permission. A link becomes a copy of what it names."""
        try:
            content = tar.extractfile(member)
        except (KeyError, RecursionError):
            raise UsageError(f"{archive} holds the link '{member.name}', which leads outside its folder.") from None
        if content:
            admit(member.name, member.size if member.isfile() else content.seek(0, os.SEEK_END))
            content.seek(0)
            (target / member.name).parent.mkdir(parents=True, exist_ok=True)
            with (target / member.name).open("wb") as file:
                shutil.copyfileobj(content, file)

    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                for info in zipped.infolist():
                    admit(info.filename, info.file_size)
                zipped.extractall(target)
        else:
            with tarfile.open(archive) as tar:
                # Not tarfile's filters, which Debian 12's Python lacks.
                for member in tar:
                    copy_out(tar, member)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise UsageError(f"{archive} is not a folder, nor a whole zip or tar archive without a password.") from None
    inside = [path for path in target.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else target
