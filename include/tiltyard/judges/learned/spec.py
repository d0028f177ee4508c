"""What the training step is given, and what it gives back."""

from pydantic import BaseModel

from tiltyard.judges.learned.head import Head
from tiltyard.submission.votes.learning import JudgeReport, Label


class TrainSpec(BaseModel, frozen=True, hide_input_in_errors=True):  # an error would quote people in the log
    base: str  # a hub repo or a folder, perhaps with `@REVISION`
    labels: list[Label]
    features: dict[str, str] = {}  # by label id, as an earlier result gave them
    incumbent: Head | None = None  # the judge in use
    seen: set[str] = set()  # the ids of the labels that it trained on


class TrainResult(BaseModel, frozen=True):
    report: JudgeReport
    head: Head | None = None  # None with too few votes to fit one. The report says whether it may be used
    features: dict[str, str] = {}
