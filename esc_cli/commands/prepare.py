from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from esc_cli.commands.display import TerminalMeter, say, say_next, show, show_table
from esc_cli.progress import spoken_duration

if TYPE_CHECKING:
    from esc_cli.data.clips import Findings
    from esc_cli.data.store import Store

_PATH = click.Path(path_type=Path)
_EXAMPLES_SHOWN = 8
_SKEW_WORTH_SAYING = 5


@click.command(short_help="Turn a benchmark, or your own labelled sound, into prepared data.")
@click.argument("source", required=False)
@click.option(
    "--labels", type=_PATH, help="A label table, a Raven or Audacity file, what predict wrote, or a folder of those."
)
@click.option("--benchmark", metavar="NAME", help="Use `esc10` to take ESC-10 from a copy of ESC-50.")
@click.option("--label-column", metavar="NAME", help="The column that holds the label, if it has an unusual heading.")
@click.option("--label-separator", metavar="MARK", help="What parts several labels in one cell, or `none`.")
@click.option("--background", type=_PATH, help="A folder of sound that belongs to no class.")
@click.option(
    "--unannotated",
    type=click.Choice(["background", "ignore"]),
    help="What time without an annotation is. Use `ignore` for partly annotated recordings.  [default: background]",
)
@click.option("--group-by", metavar="REGEX", help="Files in whose names this finds the same text share a fold.")
@click.option(
    "--sample-rate", type=int, metavar="HZ", help="[default: 20000 for benchmarks, else the sources' usual rate]"
)
@click.option("--folds", type=int, metavar="K", help="[default: the given folds, else 5]")
@click.option("--seed", type=int, help="For assigning folds.  [default: 0]")
@click.option("--out", type=_PATH, help="[default: data/NAME]")
@click.option("--recipe", metavar="FILE", help="The recipe.yaml of an earlier prepare, to repeat it.")
def prepare(recipe: str | None, out: Path | None, **options: Any) -> None:
    """Decode, resample and trim labelled sound, and sort it into folds.

    SOURCE is esc50 (the default), esc10 or urbansound8k, which are downloaded; or a folder or archive
    that holds one of those, a folder per class, annotated recordings, or the files that --labels lists.
    --labels also takes the annotations of AudioSet, VGG-Sound and EPIC-KITCHENS-100.

    \b
    Examples:
      esc prepare esc50
      esc prepare my_sounds/ --background quiet_nights/
      esc prepare recordings/ --labels labels.csv --group-by '^site\\d+'
    """
    from esc_cli.data.prepare import prepare
    from esc_cli.recipe.load import load_recipe
    from esc_cli.recipe.schema import PrepareRecipe

    with TerminalMeter() as meter:
        store, findings = prepare(load_recipe(PrepareRecipe, recipe, options), out, meter)
    _show_store(store)
    _report(store, findings)
    say_next(["train", "--recipe", _first_recipe(store), "--data", store.folder])
    if findings.failures:
        raise SystemExit(1)


def _show_store(store: "Store") -> None:
    from esc_cli.tasks import SingleLabel

    lengths = sorted(segment.length / store.sample_rate for segment in store.segments)
    show(
        f"{store.folder}: {len(lengths):,} clips, {len(store.classes)} class"
        + ("" if len(store.classes) == 1 else "es")
        + ("" if store.task_name == SingleLabel.name else f", {store.task_name}"),
        bold=True,
    )
    show(f"{spoken_duration(sum(lengths))} at {store.sample_rate:,} Hz, with sound up to {store.bandwidth_hz:,} Hz")
    show(
        f"Clips last {lengths[0]:.2f} to {lengths[-1]:.2f} s after trimming (median {lengths[len(lengths) // 2]:.2f} s)"
    )
    by_fold = Counter(segment.fold for segment in store.segments)
    folds = ", ".join(f"{fold} ({by_fold[fold]:,} clips)" for fold in store.folds)
    training = store.training_fold
    show(f"Folds: {folds}" if training is None else f"Trains on {by_fold[training]:,} clips, and tests on fold {folds}")
    show()
    clips, samples = Counter[str](), Counter[str]()
    for segment in store.segments:
        for label in segment.labels or [f"(not {name})" for name in segment.absent] or ["(background)"]:
            clips[label] += 1
            samples[label] += segment.length
    rows = [(label, clips[label], spoken_duration(samples[label] / store.sample_rate)) for label in sorted(clips)]
    show_table(["class", ">clips", ">sound"], rows)


def _report(store: "Store", findings: "Findings") -> None:
    from esc_cli.data.prepare import FINDINGS_FILE

    for kind, details in findings.remarks.items():
        say(f"{kind} ({len(details)}):" if details else f"{kind}.")
        for detail in details[:_EXAMPLES_SHOWN]:
            say(f"  {detail}")
        if len(details) > _EXAMPLES_SHOWN:
            say(f"  ... all are listed in {store.folder / FINDINGS_FILE}")
    sizes = Counter(label for segment in store.segments for label in segment.labels).most_common()
    if sizes[0][1] >= _SKEW_WORTH_SAYING * sizes[-1][1]:
        say(
            f"The classes are skewed, from {sizes[0][1]} clips of {sizes[0][0]} to {sizes[-1][1]} of {sizes[-1][0]}. "
            "Training draws rare ones more often; judge the result by balanced accuracy."
        )
    if not store.has_background and not _is_benchmark(store):
        say(
            "There is no background class. A model that has never heard your site's ordinary sound may give it "
            "a label; a few recordings of it, added with --background DIR, teach it not to."
        )
    for failure in findings.failures:
        say(f"Failed: {failure}")


def _is_benchmark(store: "Store") -> bool:
    from esc_cli.data.benchmarks import FREESOUND

    return store.task is not None or store.segments[0].group.startswith(FREESOUND)


def _first_recipe(store: "Store") -> str:
    if store.task is not None and store.training_fold is not None:
        return store.name  # AudioSet and its kin each have their own
    from esc_cli.clap.checkpoint import TOP_HZ

    return "quick" if store.lies_above(TOP_HZ) else "pretrained"
