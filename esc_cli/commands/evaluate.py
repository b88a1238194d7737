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
    """Report accuracy, or hits and false alarms, and write predictions.csv, confusion.png and report.html.

    With --data, RUN may also be a model file, or `bundled`.

    \b
    Examples:
      esc evaluate runs/esc50-quick
      esc evaluate runs/owls-finetune --data data/next_season --format json
    """
    if run is None and recipe is None:
        from esc_cli.runs import Run

        runs = ", ".join(map(str, Run.all_in()))
        raise click.UsageError(f"Say which run to evaluate. There are: {runs or 'none yet; see esc train'}.")

    import json

    from esc_cli.evaluation.evaluate import evaluate
    from esc_cli.evaluation.output import write_files
    from esc_cli.recipe.load import load_recipe
    from esc_cli.recipe.schema import EvaluateRecipe

    loaded = load_recipe(EvaluateRecipe, recipe, {"run": run, "data": data})
    with TerminalMeter() as meter:
        evaluation = evaluate(loaded, meter)
        meter.start("Writing the report", None)
        report = write_files(evaluation, meter)
    if form == "json":
        click.echo(json.dumps(evaluation.to_record(), indent=2))
        for caveat in evaluation.caveats:
            say(caveat)
    else:
        _show(evaluation)
    say(f"Report, with the mistakes to listen to: {report}")
    say_next(["predict", "--model", loaded.run, "FILE.wav"])


def _show(evaluation: "Evaluation") -> None:
    from esc_cli.evaluation.evaluate import percent_range

    metrics, info = evaluation.metrics, evaluation.deployed.info
    headings = ["class", ">clips", ">precision", ">recall"]
    classes = [[c.label, c.clips, _percent(c.precision), _percent(c.recall)] for c in metrics.classes]
    if metrics.background_clips:
        headings += [">false alarms", ">threshold"]
        for row, c in zip(classes, metrics.classes, strict=True):
            row += [c.false_alarms, f"{info.thresholds[info.classes.index(c.label)]:.8g}"]
    show_table(headings, classes)
    if metrics.confused:
        show()
        show_table(["most confused", "heard as", ">clips"], [(p.label, p.predicted, p.clips) for p in metrics.confused])
    show()
    rows = [(fold.fold, fold.clips, f"{fold.accuracy:.2%}", percent_range(fold.interval)) for fold in metrics.folds]
    show_table(["fold", ">clips", ">accuracy", "95% interval"], rows)
    show()
    for figure, detail in evaluation.headlines:
        show(f"{figure} ({detail})", bold=True)
    show(f"on {evaluation.basis}; {info.parameters:,} parameters")
    if evaluation.scored.needs_thresholds:
        show(evaluation.threshold_basis)
    if metrics.background_clips:
        show(f"Accuracy {metrics.accuracy:.2%}, counting background as a class")
    top5 = f", top-5 {metrics.top5_accuracy:.2%}" if len(info.classes) > 5 else ""
    show(f"Balanced accuracy {metrics.balanced_accuracy:.2%}{top5}")
    for head in metrics.heads:
        show(f"The {head.head} alone: top-1 {head.accuracy:.2%}, top-5 {head.top5_accuracy:.2%}")
    if metrics.auc is not None:
        d_prime = "" if metrics.d_prime is None else f", d′ {metrics.d_prime:.3f}"
        show(f"Mean average precision {metrics.mean_average_precision:.2%}, AUC {metrics.auc:.3f}{d_prime}")
    for caveat in evaluation.caveats:
        show(caveat, bold=True)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
