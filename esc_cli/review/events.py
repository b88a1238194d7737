"""Checking a table of events, class by class. Each class comes in random order, so any start is a fair sample."""

from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from esc_cli.errors import UsageError
from esc_cli.labels.read import read_label_file
from esc_cli.labels.record import UNIDENTIFIED
from esc_cli.progress import Meter
from esc_cli.review.folder import Clip, ReviewFolder, as_cell
from esc_cli.review.session import Session, StaleError, precision
from esc_cli.search.index import Stamp
from esc_cli.search.update import sketch

_EXCERPT = 5


class EventCheck(Session):
    def __init__(self, table: Path, folder: ReviewFolder, meter: Meter) -> None:
        super().__init__(folder)
        if table.resolve() == folder.labels.resolve():
            raise UsageError(f"The answers would be written over {table}. Choose another --out.")
        self._table, read = table, read_label_file(table)
        self._locate = cache(self._find)
        # A row with neither label nor times only names a file, as `--levels` has one for each.
        events = [each for each in read.annotations if each.present is not False and (each.label or each.end)]
        if not events:
            raise UsageError(f"{table} has no events to check.")
        if read.runs_on or any(each.file in ("", "-") for each in events):
            raise UsageError(f"{table} does not give each event's file and its time in that. Use predict's CSV.")
        remarks = defaultdict(list)
        absent = (("Rows that say a class is absent", each.where) for each in read.annotations if each.present is False)
        for kind, where in (*read.remarks, *absent):
            remarks[kind].append(where)
        files = dict.fromkeys(each.file for each in events)
        if missing := [file for file in files if not self._locate(file).is_file()]:
            if len(missing) == len(files):
                raise UsageError(f"No recording of {table} is here, such as {missing[0]}. Go to where predict was run.")
            remarks["Recordings that are not found"] = missing
        for kind, places in remarks.items():
            meter.say(f"{kind} ({len(places):,}): {'; '.join(places[:_EXCERPT])}")
        clips = (Clip(each.file, each.start, each.end, each.label or UNIDENTIFIED, "sample") for each in events)
        self._classes: dict[str, list[Clip]] = defaultdict(list)
        for _, clip in sorted({(c.label == UNIDENTIFIED, c.label, c.id): c for c in clips}.items()):
            self._classes[clip.label].append(clip)
        self.choose(next(iter(self._classes)))
        # Cards are mounted in one place, and recorders give the same names.
        earlier, answered = folder.settings.get("recordings", {}), {answer.clip.file for answer in folder.answers}
        kept = {file: earlier[file] for file in sorted(answered & earlier.keys())}
        if other := next((file for file in kept if self._sketch(file) not in (None, kept[file])), None):
            raise UsageError(f"The answers in {folder.labels} are about another {other}. Choose another --out.")
        folder.remember(recordings=kept)

    def _sketch(self, file: str) -> str | None:
        path = self._locate(file)
        return sketch(bytes(path), Stamp(path.stat().st_size, 0)) if path.is_file() else None

    def answer(self, clip_id: str, present: bool | None, other_label: str | None = None) -> None:
        with self._lock:
            file, known = self.waiting(clip_id).file, self.folder.settings["recordings"]
            if file not in known and (found := self._sketch(file)):
                self.folder.remember(recordings=known | {file: found})
            super().answer(clip_id, present, other_label)

    def _find(self, written: str) -> Path:
        """From here, or from beside the table. A table does not keep a name's runs of spaces."""
        for root in (Path(), self._table.parent):
            path = root
            for part in Path(written.replace("\\", "/")).parts:
                others = () if (path / part).exists() or not path.is_dir() else path.iterdir()
                path = next((other for other in others if as_cell(other.name) == part), path / part)
            if path.is_file():
                return path
        return Path(written)

    def recording(self, clip: Clip) -> tuple[Path, bool]:
        return self._locate(clip.file), False

    def choose(self, choice: str) -> None:
        """The class to go on with."""
        if choice not in self._classes:
            raise StaleError("There is no such class.")
        with self._changing():
            names = list(self._classes)
            names = names[names.index(choice) :] + names[: names.index(choice)]
            self.queue = [clip for name in names for clip in self._classes[name]]
            self._dismiss({answer.clip.id for answer in self.folder.answers} | self.skipped.keys())

    def finish(self) -> list[str]:
        lines = []
        for each in self._figures()["classes"]:
            line = f"{each['label']}: {each['checked']:,} of {each['events']:,} checked"
            if known := each["precision"]:
                interval = f" ({known['low']:.0%} to {known['high']:.0%})" if known["low"] < known["high"] else ""
                line += f", {known['share']:.0%} right{interval}"
            lines.append(line)
        return lines

    def _ask_again(self, clip: Clip) -> None:
        self.choose(clip.label if clip.label in self._classes else next(iter(self._classes)))
        self.queue.sort(key=lambda waiting: waiting.id != clip.id)

    def _figures(self) -> dict[str, Any]:
        answers, classes = {answer.clip.id: answer for answer in self.folder.answers}, []
        for label, clips in self._classes.items():
            own = [answers[clip.id] for clip in clips if clip.id in answers]
            known = precision(own)
            if known and known["sample"] == len(clips):
                known["low"] = known["high"] = known["share"]  # nothing is left to chance
            classes.append({"label": label, "events": len(clips), "checked": len(own), "precision": known})
        labels = {*self._classes, *(answer.clip.label for answer in self.folder.answers)} - {UNIDENTIFIED}
        return {"title": self._table.name, "classes": classes, "labels": sorted(labels)}
