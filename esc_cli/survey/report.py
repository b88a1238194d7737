"""What the page and the workbook share: the survey, its settings, and the statement of how it was made."""

from dataclasses import dataclass

from esc_cli.audio.levels import level, unit_of
from esc_cli.inference.classifier import Classifier
from esc_cli.inference.formats import Document, Outcome
from esc_cli.inference.loud import BACKGROUND_SECONDS, LONG_EVENT_SECONDS, MARGIN_DB
from esc_cli.inference.model_file import BUNDLED
from esc_cli.inference.scorer import DEFAULT_HOP
from esc_cli.survey.lasting import NEARBY_SECONDS, add_lasting_sounds
from esc_cli.survey.totals import PERIOD_STARTS, PERIODS, Survey, Totals

_CLASSES_LISTED = 20
_FULL_BAND_RATE = 32_000


@dataclass(frozen=True)
class Layout:
    """What changes a report, but no file's outcome."""

    title: str = "Noise survey"
    periods: tuple[int, int, int] = PERIOD_STARTS
    has_sound: bool = True


class Report(Document):
    needs_logs = True

    def __init__(self, classifier: Classifier, layout: Layout) -> None:
        self.classifier, self.layout, self.survey = classifier, layout, Survey()
        self.calibration = classifier.options.calibration
        super().__init__(classifier.info.bandwidth_hz, classifier.options.channel, unit_of(self.calibration))

    def end(self, outcome: Outcome) -> str:
        self.survey.add(outcome)
        return ""

    def recorders(self) -> list[Totals]:
        timelines = self.survey.timelines()
        for timeline in timelines:
            add_lasting_sounds(timeline, self.survey.log_of, self.classifier.options)
        return [Totals(timeline, self.survey.log_of) for timeline in timelines]

    def level(self, power: float | None) -> float | None:
        return level(power or 0, self.calibration)

    def period_hours(self) -> dict[str, str]:
        starts = self.layout.periods
        spans = (f"{start:02}:00–{end:02}:00" for start, end in zip(starts, (*starts[1:], starts[0]), strict=True))
        return dict(zip(PERIODS, spans, strict=True))

    def statement(self) -> dict[str, str]:
        """For a reader who has only the report."""
        options, info, scorer = self.classifier.options, self.classifier.info, self.classifier.scorer
        scale = "Not calibrated. Levels are relative to the recorder's full scale, and are not sound pressure levels."
        if self.calibration is not None:
            scale = f"A full-scale 1 kHz sine is taken as {self.calibration:g} dB SPL, as given, for every file."
        rates = sorted(self.survey.rates)
        band = f" Recorded at {', '.join(f'{rate / 1000:g}' for rate in rates)} kHz." if rates else ""
        if rates and rates[0] < _FULL_BAND_RATE:
            band += f" Sound above {rates[0] / 2000:g} kHz is missing from files at the lowest rate."
        channels = f"Channel {options.channel} alone." if options.channel else "Channels are averaged by energy."
        classes = f"Its {len(info.classes):,} classes"
        if options.classes or len(info.classes) <= _CLASSES_LISTED:
            classes = ", ".join(self.classifier.chosen_classes)
        threshold = "the model's own" if options.threshold is None else f"{options.threshold:g}"
        window = info.window / info.sample_rate
        hop = options.hop or DEFAULT_HOP * window
        shortest = f" Events under {options.min_duration:g} s are dropped." if options.min_duration else ""
        licence = " It is licensed for non-commercial use only." if scorer.path.parent == BUNDLED.parent else ""
        hours = ", ".join(f"{name} {span}" for name, span in self.period_hours().items())
        return {
            "Standing": "This is not a certified measurement. The recorder and microphone are not known to meet "
            "IEC 61672, and their response is not corrected for.",
            "Calibration": scale,
            "Levels": "A-weighted. Leq is the energy average over the time recorded. The maximum, L10 and L90 use Fast "
            f"time weighting; L10 and L90 are the levels exceeded for 10% and 90% of the time. {channels}{band}",
            "Model": f"{info.name} ({scorer.digest()}), which hears up to {info.bandwidth_hz / 1000:g} kHz.{licence}",
            "Listened for": f"{classes}.",
            "Settings": f"Threshold: {threshold}. Windows of {window:.3g} s, every {hop:.3g} s. "
            f"Events of a class within {options.merge_gap:g} s are joined, but not across files.{shortest}",
            "Trust in the classes": "Classes are a model's estimates, shown unchecked. It misses "
            "faint sound, and may give a sound that it does not know the name of one that it does. Its probabilities "
            f"were not fitted at this site. Overall levels do not depend on it. {self.classifier.caveat or ''}".strip(),
            "Unidentified events": f"Sound with no class that stands {MARGIN_DB:g} dB above the background, with or "
            f"without A-weighting. The background is taken from {BACKGROUND_SECONDS // 60} minutes before to 1 after. "
            f"During an event of {LONG_EVENT_SECONDS} s or more, it must stand as far above that event's usual peaks, "
            "and may be an unusually loud sound of that class. "
            f"Sound that fills a file is judged against the files within {NEARBY_SECONDS // 60} minutes of it.",
            "Shares of energy": "All the sound during an event counts towards its class, background included. Where "
            "classes overlap, they share it equally. An unidentified event shares with none.",
            "Times": f"On each recorder's own clock, with no time zone. Periods: {hours}. A night belongs to the day "
            "before it. Lden adds 5 dB to the evening and 10 dB to the night; it describes these days, not a year.",
        }
