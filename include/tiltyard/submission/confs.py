"""The confs of the DAGs that measure and rank submissions."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from tiltyard.submission.request import Name
from tiltyard.submission.typed_text import read_list
from tiltyard.validation import Strict

MAX_CONCURRENCY = 512
_Listed = BeforeValidator(read_list)


class ProfilingConf(Strict):
    submission_id: Name
    batches: Annotated[list[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]], Field(max_length=32), _Listed] | None = (
        None
    )
    samples: int | None = Field(None, ge=1, le=10_000)
    input_tokens: int | None = Field(None, ge=1, le=2**24)
    output_tokens: int | None = Field(None, ge=1, le=4096)


class FamilyFriendlyConf(Strict):
    submission_id: Name
    samples: int | None = Field(None, ge=1, le=100_000)


class BattlesConf(Strict):
    submission_id: Name | None = None
    budget: int | None = Field(None, ge=1, le=1_000_000)


class SweepConf(Strict):
    dry_run: bool = False
