"""What a trial load found. Importing this loads no torch."""

from pydantic import BaseModel


class TrialResult(BaseModel, frozen=True):
    problems: list[str] = []
    warnings: list[str] = []
    spare_tensors: list[str] = []  # the model has no use for them, and the artifact leaves them out
    template_problem: str | None = None  # matters only to a submission that uses the chat template
