"""What admission learns about a repo, for the stages after it."""

from typing import Literal

from pydantic import BaseModel


class Source(BaseModel, frozen=True):
    """A repo pinned to one content."""

    kind: Literal["hub", "folder", "s3"]
    location: str
    revision: str  # the commit on the hub, otherwise a hash of the content; empty in a check that did not pin
    weight_files: list[str]
    other_files: list[str]  # config, tokenizer and whatever else an engine reads
    weight_bytes: int


class ModelFacts(BaseModel, frozen=True):
    source: Source
    architecture: str
    num_parameters: int
    context_length: int | None
    num_layers: int
    attention_heads: int
    kv_heads: int
    head_size: int
    quantized_with: str | None = None  # the `quant_method` of a source that is already quantized

    @property
    def kv_values_per_token(self) -> int:
        return 2 * self.num_layers * self.kv_heads * self.head_size


class RewardFacts(BaseModel, frozen=True):
    source: Source
    num_parameters: int
