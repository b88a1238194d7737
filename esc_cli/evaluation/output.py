"""An evaluation's files, with its HTML report. Earlier ones are refreshed; one that the user changed is left alone."""

import base64
import io
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2
import numpy as np
import soundfile

from esc_cli.audio.spectrum import overview
from esc_cli.clap.checkpoint import TOP_HZ
from esc_cli.evaluation.evaluate import Evaluation, hourly
from esc_cli.evaluation.metrics import confusion_counts, reliability_bins, trade_offs
from esc_cli.evaluation.scoring import Scored
from esc_cli.files import free_path, write_bytes, write_text
from esc_cli.plots import results
from esc_cli.progress import Meter
from esc_cli.recipe.load import save_recipe
from esc_cli.runs import Run, logged
from esc_cli.spreadsheet import csv_line
from esc_cli.tasks import Truth

EVALUATE_FILE = "evaluate.yaml"
PREDICTIONS_FILE = "predictions.csv"
CONFUSION_FILE = "confusion.png"
REPORT_FILE = "report.html"
DIGESTS_FILE = ".evaluate.sha256"  # of every file that was written here, one a line
_MISTAKES_SHOWN = 12
_PLAYABLE_RATES = (8000, 48_000)


def write_files(evaluation: Evaluation, meter: Meter) -> Path:
    """Returns the report's path."""
    folder, contents = evaluation.folder, _contents(evaluation)
    own = {sha256(content).hexdigest() for content in contents.values()}
    if (folder / DIGESTS_FILE).exists():
        own |= set((folder / DIGESTS_FILE).read_text("utf-8").split())
    elif (folder / EVALUATE_FILE).exists():
        own |= _adopt_unrecorded(evaluation, contents, meter)
    write_text(folder / DIGESTS_FILE, "\n".join(sorted(own)))  # first, so that a kill orphans no file
    targets = {name: free_path(folder / name, own) for name in contents}
    for name, target in targets.items():
        write_bytes(target, contents[name])
        if target.name != name:
            meter.say(f"{folder / name} was edited, so it is kept as it is. The new one is {target.name}.")
    return targets[REPORT_FILE]


def _contents(evaluation: Evaluation) -> dict[str, bytes]:
    judged = evaluation.judged
    confusion = results.confusion_matrix(*confusion_counts(judged), evaluation.title)
    with TemporaryDirectory() as scratch:
        recipe = Path(scratch, EVALUATE_FILE)
        save_recipe(recipe, evaluation.recipe, data_fingerprint=evaluation.store.fingerprint)
        return {
            PREDICTIONS_FILE: "".join(_prediction_lines(judged, judged.answers)).encode(errors="backslashreplace"),
            CONFUSION_FILE: confusion,
            REPORT_FILE: render_report(evaluation, confusion).encode(errors="backslashreplace"),
            EVALUATE_FILE: recipe.read_bytes(),
        }


def _prediction_lines(scored: Scored, answers: Truth) -> list[str]:
    lines = [csv_line("file", "fold", "label", "predicted", "probability")]
    for segment, (names, probability) in zip(scored.segments, scored.describe(answers), strict=True):
        lines.append(
            csv_line(segment.file, segment.fold, ";".join(segment.labels), ";".join(names), round(probability, 4))
        )
    return lines


def _adopt_unrecorded(evaluation: Evaluation, contents: dict[str, bytes], meter: Meter) -> set[str]:
    """The digests of the files that may be replaced, in a folder from a release that recorded none."""
    folder, scored = evaluation.folder, evaluation.scored
    found = {name: (folder / name).read_bytes() for name in contents if (folder / name).is_file()}
    # The table held each clip's most probable class, for the folds that were finished by then.
    header, *rows = (line.encode(errors="backslashreplace") for line in _prediction_lines(scored, scored.top_classes))
    lines = set(found.get(PREDICTIONS_FILE, b"").splitlines(keepends=True))
    folds = {fold for fold, row in zip(scored.folds, rows, strict=True) if row in lines}
    held = np.isin(scored.folds, list(folds)) & (scored.truth.any(1) | scored.was_taught_background)
    own = [header + b"".join(compress(rows, held))]
    if CONFUSION_FILE in found and base64.b64encode(found[CONFUSION_FILE]) in found.get(REPORT_FILE, b""):
        own.append(found[CONFUSION_FILE])
    # Nothing shows whether these two were edited, so a copy is kept.
    for name in (REPORT_FILE, EVALUATE_FILE):
        if name in found and found[name] != contents[name]:
            write_bytes(copy := free_path(folder / f"earlier-{name}"), found[name])
            meter.say(f"The {name} of an earlier esc is kept as {copy}.")
            own.append(found[name])
    return {sha256(content).hexdigest() for content in own}


@dataclass(frozen=True)
class _Mistake:
    file: str
    label: str
    predicted: str  # empty for a miss
    probability: float
    picture: str
    sound: str
    speed: float


def render_report(evaluation: Evaluation, confusion: bytes) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["percent"] = lambda share: "–" if share is None else f"{share:.1%}"
    environment.filters["hourly"] = hourly
    bins = reliability_bins(evaluation.calibrated)
    losses = {log.parent.name: loss for log in Run(evaluation.recipe.run).logs() if (loss := logged(log, "loss"))}
    return environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        evaluation=evaluation,
        metrics=evaluation.metrics,
        info=(info := evaluation.deployed.info),
        top_hz=min(info.bandwidth_hz, TOP_HZ) if evaluation.scored.encoder else info.bandwidth_hz,
        weakest_first=sorted(evaluation.metrics.classes, key=lambda own: min(own.recall or 0, own.precision or 0)),
        trade_offs=trade_offs(evaluation.deployed) if evaluation.scored.needs_thresholds else {},
        confusion=_inline(confusion, "image/png"),
        curves=losses and _inline(results.learning_curves(losses), "image/png"),
        reliability=_inline(results.reliability(bins), "image/png"),
        calibration_error=sum(abs(stated - right) * clips for stated, right, clips in bins)
        / len(evaluation.scored.segments),
        mistakes=_confident_mistakes(evaluation),
    )


def _inline(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _confident_mistakes(evaluation: Evaluation) -> list[_Mistake]:
    scored, store = evaluation.judged, evaluation.store
    answers = scored.describe(scored.answers)
    # A miss is the more confident, the lower its probability.
    confidence = np.array([probability if names else 1 - probability for names, probability in answers])
    wrong = [index for index in np.argsort(-confidence) if not scored.is_answer_right[index]]
    mistakes = []
    for index in wrong[:_MISTAKES_SHOWN]:
        segment, rate = scored.segments[index], 2 * scored.info.bandwidth_hz
        samples = store.samples(segment, rate)
        # Ultrasound is played slowly, as bat workers listen to it.
        play_rate = int(np.clip(rate if rate <= _PLAYABLE_RATES[1] else rate // 10, *_PLAYABLE_RATES))
        level = 0.7 / max(float(np.abs(samples).max(initial=0)), 1e-9)
        soundfile.write(sound := io.BytesIO(), samples * level, play_rate, format="FLAC")
        mistakes.append(
            _Mistake(
                segment.file,
                ", ".join(segment.labels) or "background",
                ", ".join(answers[index][0]),
                answers[index][1],
                _inline(results.thumbnail(overview([samples], len(samples), columns=400, frame=256)), "image/jpeg"),
                _inline(sound.getvalue(), "audio/flac"),
                play_rate / rate,
            )
        )
    return mistakes
