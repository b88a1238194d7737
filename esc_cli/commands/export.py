from pathlib import Path

import click

from esc_cli.commands.display import TerminalMeter, say, say_next, show, show_table


@click.command(short_help="Write one ONNX file to deploy, optionally in 8 bits.")
@click.argument("run")
@click.option("--out", type=click.Path(path_type=Path, dir_okay=False), required=True, metavar="FILE.onnx")
@click.option("--int8", is_flag=True, help="Quantise, and measure accuracy and speed against the float model.")
@click.option("--data", type=click.Path(path_type=Path), help="Prepared data to quantise with.  [default: the run's]")
@click.option("--classes", metavar="A,B", multiple=True, help="For `general`: the words to listen for.")
def export(run: str, out: Path, int8: bool, data: Path | None, classes: tuple[str, ...]) -> None:
    """Write RUN's model (or `bundled`, or `general`) as one file: waveform in, probabilities out, labels inside.

    \b
    Examples:
      esc export runs/owls-finetune --out owls.onnx --int8
      esc export general --classes "a drone,a chainsaw" --out guard.onnx
    """
    from esc_cli.clap.checkpoint import source_of
    from esc_cli.export.joined import export_joined, is_joined
    from esc_cli.files import copy_to_new
    from esc_cli.inference.classifier import Classifier, Options
    from esc_cli.inference.model_file import BUNDLED, BUNDLED_NAME, locate_model

    if classes and not source_of(run):
        raise click.UsageError("--classes is for `general`. A trained model keeps all of its classes.")
    scorer = Classifier(run if source_of(run) else locate_model(run, as_trained=True), Options(classes=classes)).scorer
    say(f"Model: {scorer.info.name}" + ("" if source_of(run) else f" ({scorer.path})"))
    if scorer.checkpoint or (is_joined(scorer.path) and not int8):
        export_joined(scorer, out)
        bits = ", which is always in 8 bits" if scorer.checkpoint else ""
        show(f"{out}: {out.stat().st_size / 1e6:.1f} MB, with the encoder inside{bits}")
    elif not int8:
        from esc_cli.export.deploy import export_float

        difference = export_float(run, out)
        show(f"{out}: {out.stat().st_size / 1e6:.1f} MB; its probabilities are within {difference:.0e} of torch's")
    elif run == BUNDLED_NAME and data is None:
        copy_to_new(BUNDLED, out)
        show(f"{out}: {out.stat().st_size / 1e6:.1f} MB, the 8-bit model that esc itself predicts with")
    else:
        from esc_cli.export.deploy import export_int8

        with TerminalMeter() as meter:
            comparison = export_int8(run, out, data, meter)
        rows = [
            (name, f"{trial.megabytes:.1f}", f"{trial.accuracy:.2%}", f"{trial.milliseconds:.2f}")
            for name, trial in (("float", comparison.float32), ("int8", comparison.int8))
        ]
        show_table(["model", ">MB", ">accuracy", ">ms a window"], rows)
        speed = comparison.float32.milliseconds / comparison.int8.milliseconds
        show(f"{out}: {speed:.2f}× as fast on this CPU; agrees on {comparison.agreement:.1%} of clips.")
        show(f"Accuracy is that of {comparison.basis}.")
    say_next(["predict", "--model", out, "FILE.wav"])
