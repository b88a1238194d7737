"""One self-contained HTML page about an evaluation."""

import base64
import csv
import io
from dataclasses import dataclass
from importlib.resources import files

import jinja2
import numpy as np
import soundfile

from esc_cli.audio.spectrum import overview
from esc_cli.evaluation.evaluate import Evaluation, hourly
from esc_cli.evaluation.metrics import reliability_bins, trade_offs
from esc_cli.evaluation.run_folder import LOG_FILE
from esc_cli.plots import results

_MISTAKES_SHOWN = 12
_PLAYABLE_RATES = (8000, 48_000)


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
    bins, losses = reliability_bins(evaluation.calibrated), _losses(evaluation)
    return environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        evaluation=evaluation,
        metrics=evaluation.metrics,
        info=evaluation.deployed.info,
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


def _losses(evaluation: Evaluation) -> dict[str, list[float]]:
    logs = sorted(evaluation.recipe.run.glob(f"*/{LOG_FILE}"))
    return {
        log.parent.name: [float(row["loss"]) for row in csv.DictReader(log.read_text().splitlines())] for log in logs
    }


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
