"""What admission learns about a repo, for the stages after it."""

from typing import Literal

from pydantic import BaseModel

# Conv1D stores its matrix transposed. Packed, it is stored as a linear layer's would be, which is how vLLM reads it.
CONV1D_FAMILIES = ("gpt2", "gpt-sw3", "openai-gpt")


class Source(BaseModel, frozen=True):
    """A repo pinned to one content."""

    kind: Literal["hub", "folder", "s3"]
    location: str
    revision: str  # the commit on the hub, otherwise a hash of the content; empty in a check that did not pin
    weight_files: list[str]
    other_files: list[str]  # config, tokenizer and whatever else an engine reads
    weight_bytes: int


class Projections(BaseModel, frozen=True):
    """The linear layers that a scheme would quantize."""

    parameters: int = 0
    whole_inputs: list[int] = []  # input widths that every GPU reads whole
    split_inputs: list[int] = []  # input widths that tensor parallelism divides among the GPUs
    outputs: list[int] = []
    stored_groups: list[int] = []  # in a source that is already quantized, the groups along each split input
    transposed: bool = False
    experts: Literal["none", "separate", "stacked"] = "none"


class CacheShape(BaseModel, frozen=True):
    """What an engine keeps of a request while it runs."""

    values_per_token: int  # keys and values
    bytes_per_sequence: int = 0  # a hybrid's recurrent state, which each candidate has


class MergedAdapter(BaseModel, frozen=True):
    """One that no engine can add to its base as it runs. After the quantize step it is a model like any other."""

    source: Source
    rank: int
    with_format: bool  # its own chat template and end tokens are used


class ModelFacts(BaseModel, frozen=True):
    source: Source
    merged: MergedAdapter | None = None  # `source` is then its base, and the rest is of the two together
    architecture: str
    num_parameters: int
    context_length: int | None
    num_layers: int
    attention_heads: int
    kv_heads: int
    head_size: int
    quantized_with: str | None = None  # the `quant_method` of a source that is already quantized
    projections: Projections
    vocabulary_size: int | None = None
    largest_tensor: int  # in values
    adapter_values_per_rank: int  # of an adapter on every linear layer
    hybrid_cache: CacheShape | None = None

    @property
    def cache(self) -> CacheShape:
        return self.hybrid_cache or CacheShape(values_per_token=2 * self.num_layers * self.kv_heads * self.head_size)


class RewardFacts(BaseModel, frozen=True):
    source: Source
    num_parameters: int
    learned: str | None = None  # a version of the learned judge. The rest is then of its base

    @property
    def name(self) -> str:
        return self.learned or f"{self.source.location}@{self.source.revision}".removesuffix("@")


class AdapterFacts(BaseModel, frozen=True):
    source: Source
    rank: int  # the largest, if its layers differ
    num_parameters: int  # with every layer padded to that rank, as it is served
