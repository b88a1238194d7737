from pathlib import Path
from typing import TYPE_CHECKING

import click

from esc_cli.commands.display import TerminalMeter, say, say_next, show, show_table

if TYPE_CHECKING:
    from esc_cli.evaluation.evaluate import Evaluation


@click.command(short_help="Score a run on its held-out folds, or on new data.")
@click.argument("run", required=False, type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="Other prepared data; classes are matched by name.")
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table", show_default=True)
@click.option("--recipe", metavar="FILE", help="The evaluate.yaml of an earlier evaluation, to repeat it.")
def evaluate(run: Path | None, data: Path | None, form: str, recipe: str | None) -> None:
    """Report accuracy with its interval, and write predictions.csv, confusion.png and report.html.

    With --data, RUN may also be a model file, or `bundled`.

    \b
    Examples:
      esc evaluate runs/esc50-quick
      esc evaluate runs/owls-finetune --data data/next_season --format json
    """
    if run is None and recipe is None:
        from esc_cli.evaluation.run_folder import list_runs

        runs = ", ".join(map(str, list_runs()))
        raise click.UsageError(f"Say which run to evaluate. There are: {runs or 'none yet; see esc train'}.")

    import json

    from esc_cli.evaluation.evaluate import REPORT_FILE, evaluate, write_files
    from esc_cli.recipe.load import load_recipe
    from esc_cli.recipe.schema import EvaluateRecipe

    loaded = load_recipe(EvaluateRecipe, recipe, {"run": run, "data": data})
    with TerminalMeter() as meter:
        evaluation = evaluate(loaded, meter)
        meter.start("Writing the report", None)
        write_files(evaluation)
    if form == "json":
        click.echo(json.dumps(evaluation.to_record(), indent=2))
        if evaluation.caveat:
            say(evaluation.caveat)
    else:
        _show(evaluation)
    say(f"Report, with the mistakes to listen to: {evaluation.folder / REPORT_FILE}")
    say_next(["predict", "--model", loaded.run, "FILE.wav"])


def _show(evaluation: "Evaluation") -> None:
    metrics = evaluation.metrics
    show_table(
        ["class", ">clips", ">precision", ">recall"],
        [
            (c.label, c.clips, "-" if c.precision is None else f"{c.precision:.1%}", f"{c.recall:.1%}")
            for c in metrics.classes
        ],
    )
    if metrics.confused:
        show()
        show_table(["most confused", "heard as", ">clips"], [(p.label, p.predicted, p.clips) for p in metrics.confused])
    show()
    rows = [(fold.fold, fold.clips, f"{fold.accuracy:.2%}", _range(fold.interval)) for fold in metrics.folds]
    show_table(["fold", ">clips", ">accuracy", "95% interval"], rows)
    show()
    show(f"Accuracy {metrics.accuracy:.2%} (95% interval {_range(metrics.interval)})", bold=True)
    show(f"on {evaluation.basis}; {evaluation.scored.info.parameters:,} parameters")
    top5 = f", top-5 {metrics.top5_accuracy:.2%}" * (len(evaluation.scored.info.classes) > 5)
    show(f"Balanced accuracy {metrics.balanced_accuracy:.2%}{top5}")
    for head in metrics.heads:
        show(f"The {head.head} alone: top-1 {head.accuracy:.2%}, top-5 {head.top5_accuracy:.2%}")
    ranking = [
        f"{name} {value:.3f}" for name, value in (("AUC", metrics.auc), ("d′", metrics.d_prime)) if value is not None
    ]
    show(", ".join([f"Mean average precision {metrics.mean_average_precision:.2%}", *ranking]))
    if metrics.background_unlabelled is not None:
        show(f"{metrics.background_unlabelled:.1%} of {metrics.background_clips:,} background clips got no label")
    if evaluation.caveat:
        show(evaluation.caveat, bold=True)


def _range(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"
