"""The confs of the DAGs that measure and rank submissions. Their trigger forms show the titles and descriptions."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from tiltyard.submission.request import Name
from tiltyard.submission.typed_text import read_list
from tiltyard.validation import Strict

MAX_CONCURRENCY = 512
SubmissionName = Annotated[Name, Field(title="Submission", description="An id, an alias or a name.")]
_Level = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]


class ProfilingConf(Strict):
    submission_id: SubmissionName
    batches: Annotated[list[_Level], Field(max_length=32), BeforeValidator(read_list)] | None = Field(
        None, title="Concurrency levels", description=f"One a line or with commas. Range: from 1 to {MAX_CONCURRENCY}."
    )
    samples: int | None = Field(None, ge=1, le=10_000, description="The most requests measured at a level.")
    input_tokens: int | None = Field(None, ge=1, le=2**24, description="At most the submission's own.")
    output_tokens: int | None = Field(None, ge=1, le=4096, description="At most the submission's own.")


class FamilyFriendlyConf(Strict):
    submission_id: SubmissionName
    samples: int | None = Field(
        None, ge=1, le=100_000, description="The replies to judge for each score. Default: until it is precise."
    )


class BattlesConf(Strict):
    submission_id: Name | None = Field(None, description="The model to test. Default: the whole field.")
    budget: int | None = Field(None, ge=1, le=1_000_000, description="The most battles to fight.")


class SweepConf(Strict):
    dry_run: bool = Field(False, description="Report the decisions and change nothing.")


class TrainConf(Strict):
    uploaded_pairs: bool = Field(False, description="Set by `tiltyard judges train --file`. Default: the stored votes.")
