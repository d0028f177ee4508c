"""Showing submissions' stages as they happen."""

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column

from tiltyard.cli import output
from tiltyard.records.history import LogItem
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.runs import SCORES, dag_id

_TITLES = {
    "admit": "Admit",
    "quantize": "Quantize",
    "deploy": "Deploy",
    "stress_check": "Stress check",
    "deploy_profiler": "Start profiler",
    "sweep": "Profile",
    "judge_replies": "Family-friendly",
    "provocation": "Provocation",
}


class StageBoard(Progress):
    """A bar for each stage on a terminal, and plain lines anywhere else."""

    def __init__(self, with_ids: bool) -> None:
        super().__init__(
            SpinnerColumn(finished_text="[green]✓"),
            TextColumn("{task.description}", style="bold", markup=False, table_column=Column(min_width=16)),
            BarColumn(bar_width=16),
            TimeElapsedColumn(),
            TextColumn("{task.fields[line]}", "dim", markup=False, table_column=Column(ratio=1, no_wrap=True)),
            console=output.stderr,
            expand=True,
            refresh_per_second=3,  # the models need the processor more than the spinner does
            disable=not output.stderr.is_terminal,
        )
        self._with_ids = with_ids
        self._rows: dict[str, TaskID] = {}  # by title
        self._current: dict[str, dict[str | None, TaskID]] = {}  # by submission and DAG, as scores run side by side

    def show(self, items: list[LogItem], record: PublicRecord) -> None:
        label = f"{record.submission_id} " if self._with_ids else ""
        current = self._current.setdefault(record.submission_id, {})
        for item in items:
            if self.disable or item.level != "INFO" or item.stage == "wait":
                output.note(label + format_log_item(item), {"ERROR": "red", "WARNING": "yellow"}.get(item.level, "dim"))
            if item.stage in _TITLES:
                self._show_stage(label + _TITLES[item.stage], item, current)
        for dag, row in current.items():
            score = next((score for score in SCORES if dag == dag_id(score)), None)
            if record.score_status(score) == "success" if score else record.is_live:
                self.update(row, total=1, completed=1)

    def _show_stage(self, title: str, item: LogItem, current: dict[str | None, TaskID]) -> None:
        if title not in self._rows:
            if (previous := current.get(item.dag_id)) is not None:
                self.update(previous, total=1, completed=1)
            self._rows[title] = current[item.dag_id] = self.add_task(title, total=None, line="")
        self.update(self._rows[title], line=output.plain(item.entry).plain.partition("\n")[0])
        if item.progress is not None:
            self.update(self._rows[title], total=1, completed=item.progress)


def format_log_item(item: LogItem) -> str:
    return f"{item.timestamp.astimezone():%H:%M:%S} {item.level:<7} {item.stage or '':<15} {item.entry}"
