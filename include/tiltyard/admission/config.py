"""The parts of config.json that admission reads, under the names that the model families give them."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, PositiveInt, StringConstraints, ValidationError, field_validator

from tiltyard.admission.quantized import Quantization
from tiltyard.admission.sources.repo import Repo, read_json
from tiltyard.errors import InputError

ClassName = Annotated[str, StringConstraints(pattern=r"^\w{1,100}$")]


def _named(*names: str) -> Any:
    return Field(None, validation_alias=AliasChoices(*names))


class ModelConfig(BaseModel, frozen=True):
    model_type: str
    architectures: list[ClassName] | None = None
    auto_map: dict[str, Any] | None = None
    quantization_config: Quantization | None = None
    is_encoder_decoder: bool = False
    tie_word_embeddings: bool = True  # transformers 4 left it out when true
    vocab_size: PositiveInt | None = None
    id2label: dict[str, Any] | None = None
    num_labels: PositiveInt | None = None

    num_hidden_layers: PositiveInt | None = _named("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    hidden_size: PositiveInt | None = _named("hidden_size", "n_embd", "n_embed", "d_model")
    num_attention_heads: PositiveInt | None = _named("num_attention_heads", "n_head", "n_heads", "num_heads")
    num_key_value_heads: PositiveInt | None = _named("num_key_value_heads", "num_kv_heads")
    intermediate_size: Any = None  # a list in some families
    head_dim: PositiveInt | None = None
    multi_query: bool = False
    new_decoder_architecture: bool = False  # Falcon's flag that overrides multi_query
    max_position_embeddings: PositiveInt | None = _named("max_position_embeddings", "n_positions", "max_seq_len")

    @field_validator("quantization_config", mode="before")
    @classmethod
    def _empty_is_none(cls, value: Any) -> Any:
        return value or None

    @property
    def architecture(self) -> str | None:
        return self.architectures[0] if self.architectures else None

    @property
    def is_causal(self) -> bool:
        return not self.is_encoder_decoder and (self.architecture or "").endswith(("ForCausalLM", "LMHeadModel"))

    @property
    def is_classifier(self) -> bool:
        return (self.architecture or "").endswith("ForSequenceClassification")

    @property
    def logits(self) -> int:
        """Of a classifier. transformers leaves the labels out when there are the default two."""
        return len(self.id2label or {}) or self.num_labels or 2

    @property
    def kv_heads(self) -> int | None:
        if self.multi_query and not self.new_decoder_architecture:
            return 1
        return self.num_key_value_heads or self.num_attention_heads


def read_config_file(repo: Repo) -> dict[str, Any]:
    if "config.json" not in repo.files:
        raise InputError(f"{repo.location} has no config.json. Save the model there with save_pretrained.")
    return read_json(repo, "config.json")


def parse_config(document: dict[str, Any]) -> ModelConfig:
    try:
        return ModelConfig.model_validate(document)
    except ValidationError as error:
        faults = "; ".join(
            f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg'].lower()}" for fault in error.errors()[:5]
        )
        raise InputError(f"config.json is not a transformers config ({faults}). Correct it.") from error
