"""Running the family-friendly judge on a file."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Group

from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag
from tiltyard.errors import InputError
from tiltyard.settings import load_settings
from tiltyard.text_files import read_json_lines

app = typer.Typer()

MAX_FILE_BYTES = 50_000_000
_LABELS = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False, "none": None, "": None}


@app.command()
def judge(
    file: Annotated[Path, typer.Argument(help="JSON Lines with `text`, and perhaps `context` and `family_friendly`.")],
    as_json: JsonFlag = False,
) -> None:
    """Run the family-friendly judge on texts, storing nothing. With labels, say how well it does."""
    from tiltyard.api_client.own_login import OwnLogin
    from tiltyard.judges.quality import quality
    from tiltyard.pipeline.platform import Platform
    from tiltyard.pipeline.scores.judges import family_friendly_judge

    rows = read_json_lines(file, MAX_FILE_BYTES)
    if not rows:
        raise InputError(f"{file} holds no texts")
    labels = [_checked_label(f"{file}, line {line}", row) for line, row in rows]
    settings = load_settings()
    with output.working(f"Judging {len(rows)} texts"):
        model = family_friendly_judge(Platform(settings, OwnLogin()))
        started = time.monotonic()
        verdicts = model.judge([row["text"] for _, row in rows], [row.get("context") or "" for _, row in rows])
    summary: dict[str, Any] = {"judge": model.name, "seconds_per_text": (time.monotonic() - started) / len(rows)}
    if labelled := [(each.score, label) for each, label in zip(verdicts, labels, strict=True) if label is not None]:
        scores, known = zip(*labelled, strict=True)
        summary |= quality(scores, known, settings.family_friendly_threshold).model_dump()

    cells = (
        [line, f"{verdict.score:.3f}", "yes" if verdict.family_friendly else "no", ", ".join(verdict.categories)]
        for (line, _), verdict in zip(rows, verdicts, strict=True)
    )
    figures = ([name, f"{value:.4g}" if isinstance(value, float) else value] for name, value in summary.items())
    output.result(
        summary | {"items": [verdict.model_dump() for verdict in verdicts]},
        Group(tables.table(["Line", "Score", "Friendly", "Categories"], cells), tables.table(["", ""], figures)),
    )


def _checked_label(place: str, row: dict[str, Any]) -> bool | None:
    if not isinstance(row.get("text"), str):
        raise InputError(f"{place}: `text` is missing or is not a string")
    if not isinstance(row.get("context"), str | None):
        raise InputError(f"{place}: `context` must be a string: the turn that the text answers")
    if (label := str(row.get("family_friendly")).strip().lower()) not in _LABELS:
        raise InputError(f"{place}: `family_friendly` must be true or false")
    return _LABELS[label]
