"""The `esc` command. A subcommand's module loads only when it is used, and its libraries only when it runs."""

import errno
import gc
import importlib
import io
import os
import sys
from typing import Any, NoReturn

import click

from esc_cli.errors import NO_ROOM, EscError, cause_of
from esc_cli.memory import keep_freed_memory

COMMANDS = ("prepare", "train", "evaluate", "predict", "search", "review", "export", "ablate", "mix", "recipes")

_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_ADVICE: dict[int | None, str] = {
    **dict.fromkeys(NO_ROOM, " Free some space, and repeat the command."),
    **dict.fromkeys((errno.EACCES, errno.EROFS), " Choose a place that you may use, or change its permissions."),
    errno.EBUSY: " Close it, and repeat the command.",
}


class _Esc(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EscError as error:
            _fail(str(error), error.exit_code)
        except KeyboardInterrupt:
            _fail("Interrupted. Nothing finished is lost: the same command carries on.", _INTERRUPTED)
        except MemoryError:
            _fail("This machine ran out of memory. Nothing finished is lost.", 1)
        except ModuleNotFoundError as error:
            _fail(f"This needs '{error.name}', which is not installed. Install esc again with its dependencies.", 2)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly
            _fail(f"{cause_of(error)}.{_ADVICE.get(error.errno, '')}", 1)


def _fail(message: str, exit_code: int) -> NoReturn:
    from esc_cli.commands.display import printable

    click.echo("Error: " + "\n".join(map(printable, message.split("\n"))), err=True)
    sys.exit(exit_code)


@click.group(cls=_Esc, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="esc-cli")
def main() -> None:
    """Classify environmental sound, and train classifiers of your own.

    \b
    Examples:
      esc predict recording.wav
      esc prepare my_sounds/ && esc train --recipe pretrained
    """
    # A name in no known encoding, or a bar on a terminal without one, should not end the run.
    # Redirected output is UTF-8, like esc's files. Windows would use a code page that lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # esc spreads its work over the cores itself; numpy's idle BLAS threads would only spin against it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_freed_memory()
    # Libraries make a million objects as they load. Searching those for cycles costs a sixth of that time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
