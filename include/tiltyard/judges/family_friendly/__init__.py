"""Family-friendly judges. The gateway imports this package, and its image has no hub client and no torch."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from tiltyard.errors import TiltyardError
from tiltyard.judges.family_friendly.assessment import Judge
from tiltyard.modeling.heap import keep_freed_memory, lasting_objects
from tiltyard.submission.scores.judge_rules import SCREEN_MODEL
from tiltyard.submission.scores.judge_spec import JudgeSpec

Turn = Callable[[], AbstractContextManager[object]]


def load_judge(
    spec: JudgeSpec, *, hub_token: str | None = None, turn: Turn = nullcontext, kernel_cache: Path | None = None
) -> Judge:
    """Any judge but a guard, which then runs in this process. `turn` is held while it keeps every core busy."""
    try:
        with lasting_objects():
            from tiltyard.judges.family_friendly.classifiers import ReplyClassifier
            from tiltyard.judges.family_friendly.kinds import judge_with
            from tiltyard.judges.files import fetch_judge
            from tiltyard.modeling import cpu_kernels
    except ModuleNotFoundError as error:
        raise TiltyardError(f"the judge needs {error.name}, which is not installed; install tiltyard[local]") from error
    keep_freed_memory()
    cpu_kernels.keep_in(kernel_cache)
    files = fetch_judge(spec.model, hub_token)
    if spec.kind == "two_stage":
        fetch_judge(SCREEN_MODEL, hub_token)  # a download does not hold the turn
    with turn():
        return judge_with(ReplyClassifier(files), spec, hub_token)
