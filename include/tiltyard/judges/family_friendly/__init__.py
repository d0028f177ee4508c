"""Family-friendly judges."""

from tiltyard.errors import TiltyardError
from tiltyard.judges.family_friendly.verdict import Judge
from tiltyard.judges.files import fetch_judge
from tiltyard.modeling.heap import lasting_objects
from tiltyard.submission.scores.judge_spec import JudgeSpec


def load_judge(spec: JudgeSpec, *, hub_token: str | None = None) -> Judge:
    """A zero-shot or classifier judge that runs in this process."""
    try:
        with lasting_objects():
            from tiltyard.judges.family_friendly.classifiers import LoadedModel, judge_with
    except ModuleNotFoundError as error:
        raise TiltyardError(f"the judge needs {error.name}, which is not installed; install tiltyard[local]") from error
    return judge_with(LoadedModel(fetch_judge(spec.model, hub_token)), spec)
