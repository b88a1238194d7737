"""A table as Markdown, LaTeX, CSV or JSON."""

import json
import re
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pylatexenc.latexencode import unicode_to_latex

from esc_cli.files import write_bytes, write_text
from esc_cli.progress import spoken_duration
from esc_cli.spreadsheet import csv_line

if TYPE_CHECKING:  # Tables 1 and 3 need neither SciPy nor torch
    from esc_cli.experiments.claims import Verdict
    from esc_cli.experiments.runs import CellResult, TableResult

_LATEX_ROWS_A_PAGE = 36


@dataclass(frozen=True)
class Sheet:
    title: str
    headings: list[str]  # one that starts with `>` aligns right
    rows: list[list[str]]
    notes: list[str]
    record: dict[str, Any]  # everything, unrounded; `cells` is a list of flat objects


def sheet_of(result: "TableResult") -> Sheet:
    """A line for each cell, which fits a terminal whatever the table's shape."""
    headings = ["row", "column", ">measured, %", ">95% interval", ">seeds", ">paper (quoted)", ">params", ">mult-adds"]
    rows = [[cell.row, cell.column, *_figures(cell)] for cell in result.cells]
    is_needed = {
        "column": len({cell.column for cell in result.cells}) > 1,
        ">seeds": result.seeds > 1,
        ">paper (quoted)": any(cell.paper is not None for cell in result.cells),
    }
    shown = [is_needed.get(heading, True) for heading in headings]
    headings, *rows = (list(compress(line, shown)) for line in (headings, *rows))
    notes = [result.budget, detection_limit(result.clips, result.detectable_difference), *result.caveats]
    notes += [f"{cell.row}, {cell.column} failed: {cell.error}" for cell in result.cells if cell.error]
    if any(verdict.interval for verdict in result.claims):
        scope = (
            "They allow for chance in training."
            if result.seeds > 1
            else "With one seed they are about these trained models, and another seed may differ: use --seeds 3."
        )
        notes.append(f"Verdicts are by paired t-tests; p has Holm's correction, and the intervals do not. {scope}")
    notes += map(_sentence, result.claims)
    return Sheet(result.title, headings, rows, notes, asdict(result))


def detection_limit(clips: int, difference: float) -> str:
    points = 100 * difference
    return f"On {clips:,} test clips, a true difference under about {points:.1f} points may well go undetected."


def _figures(cell: "CellResult") -> list[str]:
    waiting = f"in {spoken_duration(cell.estimated_seconds)}" if cell.estimated_seconds and not cell.error else None
    measured = [waiting or cell.status, "", ""]
    if cell.accuracy is not None and cell.interval and (seeds := cell.seed_accuracies):
        measured = [
            f"{100 * cell.accuracy:.2f}" + ("" if cell.fair else " (not fair)"),
            *(f"{100 * min(span):.1f} to {100 * max(span):.1f}" for span in (cell.interval, seeds)),
        ]
    paper = "-" if cell.paper is None else f"{100 * cell.paper:.2f}"
    return [*measured, paper, f"{cell.parameters / 1e6:.2f} M", f"{cell.multiply_adds / 1e6:.0f} M"]


def _sentence(verdict: "Verdict") -> str:
    if verdict.difference is None or verdict.interval is None:
        return f"{verdict.claim}: {verdict.verdict}."
    low, high = verdict.interval
    figures = f"{100 * verdict.difference:+z.1f} points, {100 * low:+z.1f} to {100 * high:+z.1f}, p = {verdict.p:.2g}"
    return f"{verdict.claim}: {verdict.verdict} ({figures})."


def as_markdown(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", " ".join(text.split()))

    rule = ["---:" if heading.startswith(">") else "---" for heading in sheet.headings]
    table = [
        [escaped(heading.lstrip(">")) for heading in sheet.headings],
        rule,
        *([*map(escaped, row)] for row in sheet.rows),
    ]
    lines = [f"**{escaped(sheet.title)}**", "", *(f"| {' | '.join(row)} |" for row in table), ""]
    return "\n".join([*lines, *(f"- {escaped(note)}" for note in sheet.notes)]) + "\n"


def as_latex(sheet: Sheet) -> str:
    """A float cannot break across pages, so a long table becomes several."""
    columns = "".join("r" if heading.startswith(">") else "l" for heading in sheet.headings)
    head, *body = (
        " & ".join(map(_latex_text, row)) + r" \\" for row in [[h.lstrip(">") for h in sheet.headings], *sheet.rows]
    )
    title = sheet.title if sheet.title.endswith(tuple(".?!")) else f"{sheet.title}."
    lines = []
    for start in range(0, len(body), _LATEX_ROWS_A_PAGE):
        caption = _latex_text(" ".join([title, *(["Continued."] if start else sheet.notes)]))
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}"]
        lines += [r"\hline", head, r"\hline", *body[start : start + _LATEX_ROWS_A_PAGE], r"\hline"]
        lines += [r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    escaped = unicode_to_latex(" ".join(text.split()), unknown_char_warning=False)
    # After a row's end, `[` and `*` would be options; two hyphens would join into a dash.
    escaped = re.sub(r"[][*]", r"{\g<0>}", escaped)
    return re.sub(r"-(?=-)", "-{}", escaped).replace("|", r"\textbar{}")


def as_csv(sheet: Sheet) -> str:
    rows = [dict(cell) for cell in sheet.record["cells"]]
    for row in rows:
        if row.pop("runs", None):  # an ablation's cell, whose lists need flattening
            row["interval_low"], row["interval_high"] = row.pop("interval") or (None, None)
            row |= {"fair": row.pop("fair"), "seed_accuracies": " ".join(map(str, row.pop("seed_accuracies") or ()))}
    return csv_line(*rows[0]) + "".join(csv_line(*(row[key] for key in rows[0])) for row in rows)


def as_json(sheet: Sheet) -> str:
    return json.dumps({"title": sheet.title, **sheet.record}, indent=2) + "\n"


FORMATS = {"markdown": as_markdown, "latex": as_latex, "csv": as_csv, "json": as_json}


def save_table(result: "TableResult", stem: Path) -> None:
    from esc_cli.plots.results import Bar, draw_bars

    for write, suffix in zip(FORMATS.values(), ("md", "tex", "csv", "json"), strict=True):
        write_text(Path(f"{stem}.{suffix}"), write(sheet_of(result)))
    bars = [Bar(cell.row, cell.column, cell.accuracy, cell.interval, cell.paper, cell.fair) for cell in result.cells]
    write_bytes(Path(f"{stem}.png"), draw_bars(result.title, bars))
