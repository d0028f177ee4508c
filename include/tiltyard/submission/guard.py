"""What the guard did with a model's reply."""

from typing import Literal

from pydantic import BaseModel

# `replaced`: the model's first reply was stopped, and another passed. `filtered`: the app got the safe text.
GuardOutcome = Literal["passed", "replaced", "filtered"]


class StoppedReply(BaseModel, frozen=True):
    submission_id: str
    text: str  # of a stream, as far as it had come
    categories: list[str]
