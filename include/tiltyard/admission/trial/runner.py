"""Runs a trial load in a process of its own, once for each revision. Importing this loads no torch."""

import codecs
import json
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ValidationError

from tiltyard.admission.rules import files_to_load
from tiltyard.admission.sources.repo import Repo, read_bytes
from tiltyard.admission.tensors import Shapes
from tiltyard.errors import TransientError
from tiltyard.modeling.worker import Worker
from tiltyard.submission.names import digest
from tiltyard.submission.source import MergedAdapter, Source
from tiltyard.whole_file import write_whole

MAX_FILE_BYTES = 128 * 2**20

Files = dict[str, bytes]  # all but the weights and the config

# Its imports take seconds, so it stays for the reward model and the next repo. It then gives its memory back.
_WORKER = Worker("tiltyard.admission.trial", idle_seconds=120)


class TrialResult(BaseModel, frozen=True):
    problems: list[str] = []
    warnings: list[str] = []
    spare_tensors: list[str] = []  # the model has no use for them, and the artifact leaves them out
    template_problem: str | None = None  # matters only to a submission that uses the chat template


def run_trial(
    source: Source,
    files: Callable[[], Files],
    config: dict[str, Any],
    shapes: Shapes,
    cache: Path | None,
    merged: MergedAdapter | None = None,
) -> TrialResult:
    """Without torch it finds nothing, and the quantize step's own trial decides."""
    if not (find_spec("torch") and find_spec("transformers")):
        return TrialResult()
    # A content hash names the files wherever they lie. A commit is trusted only within its own repo.
    origin, adapter = source.location if source.kind == "hub" else "", merged.model_dump_json() if merged else ""
    key = digest(origin, source.revision, adapter, version("tiltyard"), version("transformers"), length=32)
    is_pinned = source.revision and (merged is None or merged.source.revision)
    entry = cache / f"{key}.json" if cache and is_pinned else None
    if entry:
        with suppress(OSError, ValidationError):
            return TrialResult.model_validate_json(entry.read_bytes())
    if (trial := _run(source.location, files, config, shapes)) is None:
        return TrialResult()
    if entry:
        with suppress(OSError):  # a home may be read-only
            entry.parent.mkdir(parents=True, exist_ok=True)
            write_whole(entry, trial.model_dump_json())
    return trial


def files_to_try(repo: Repo) -> Files:
    names = files_to_load(repo.files) - {"config.json"}
    return {name: read_bytes(repo, name, MAX_FILE_BYTES).removeprefix(codecs.BOM_UTF8) for name in names}


def _run(location: str, files: Callable[[], Files], config: dict[str, Any], shapes: Shapes) -> TrialResult | None:
    _WORKER.start()
    with TemporaryDirectory(prefix="tiltyard-trial-") as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        for name, content in files().items():
            Path(folder, name).write_bytes(content)
        answer = _WORKER.ask({"folder": folder, "shapes": shapes})
    if answer is None:
        raise TransientError(f"The trial load of {location} was killed, perhaps for lack of memory. Try again.")
    if "error" in answer:
        return TrialResult(problems=[f"transformers cannot load the model: {answer['error']}. Save it again."])
    return TrialResult.model_validate(answer["result"]) if answer["result"] else None
