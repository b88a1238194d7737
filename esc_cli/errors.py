"""Errors meant for users: each names its cause and, where there is one, the way out."""

import errno

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class EscError(Exception):
    """Some input failed."""

    exit_code = 1


class UsageError(EscError):
    """The command or its recipe is wrong, so nothing was done."""

    exit_code = 2


class AudioError(EscError):
    """A sound file cannot be read, or not to its end. The caller names the file."""


def cause_of(error: Exception) -> str:
    """Without the number that Python puts before a file's error."""
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


def require_known_format(what: str, found: int, known: int) -> None:
    if found > known:
        raise UsageError(f"{what} has format version {found}, and this esc reads up to version {known}. Upgrade esc.")
