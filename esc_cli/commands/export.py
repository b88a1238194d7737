from pathlib import Path

import click

from esc_cli.commands.display import TerminalMeter, say, say_next, show, show_table


@click.command(short_help="Write one ONNX file to deploy, optionally in 8 bits.")
@click.argument("run")
@click.option("--out", type=click.Path(path_type=Path, dir_okay=False), required=True, metavar="FILE.onnx")
@click.option("--int8", is_flag=True, help="Quantise, and measure accuracy and speed against the float model.")
@click.option("--data", type=click.Path(path_type=Path), help="Prepared data to quantise with.  [default: the run's]")
def export(run: str, out: Path, int8: bool, data: Path | None) -> None:
    """Write RUN's model (or `bundled`) as one file: waveform in, probabilities out, labels inside.

    \b
    Example:
      esc export runs/owls-finetune --out owls.onnx --int8
    """
    from esc_cli.inference.classifier import Classifier

    scorer = Classifier(run).scorer
    say(f"Model: {scorer.info.name} ({scorer.path})")

    from esc_cli.export.deploy import export_float, export_int8

    if not int8:
        difference = export_float(run, out)
        show(f"{out}: {out.stat().st_size / 1e6:.1f} MB; its probabilities are within {difference:.0e} of torch's")
    else:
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
