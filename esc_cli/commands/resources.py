"""The options, shared by `train` and `ablate`, that say how to use the machine."""

from collections.abc import Callable

import click

from esc_cli.parallel import current_rank


def resource_options[Command: Callable[..., None]](command: Command) -> Command:
    command = click.option(
        "--compile", "compiled", is_flag=True, help="Use torch.compile, and CUDA graphs on a GPU. For long runs."
    )(command)
    command = click.option(
        "--jobs",
        type=click.IntRange(1, 256),
        metavar="N",
        callback=_alone,
        help="Train N models at once, which gets more from a GPU or many cores.  [default: on a CPU, one a core]",
    )(command)
    return click.option("--device", type=click.Choice(["auto", "cpu", "cuda", "mps"]), default="auto")(command)


def _alone(context: click.Context, parameter: click.Parameter, jobs: int | None) -> int | None:
    if jobs and jobs > 1 and current_rank().count > 1:
        raise click.BadParameter("torchrun already runs several processes, so leave it out.")
    return jobs
