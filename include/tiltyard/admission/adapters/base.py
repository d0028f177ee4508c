"""An adapter's base: which of its tensors a name in the adapter means."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from tiltyard.admission.config import ModelConfig
from tiltyard.admission.projections import matrices, projection_names
from tiltyard.admission.tensors import OUTPUT_HEADS, Shapes, token_embedding

HEAD = "lm_head"

# A hybrid's, which the quantizer leaves in floats.
_RECURRENT_INPUT = re.compile(r"\.linear_attn\.in_proj_\w+\.weight$")
_RENAMINGS = (
    (r"^(model|transformer)\.", ""),
    (r"^model\.", "backbone."),  # Nemotron-H
    (r"\.mlp\.gate\.", ".block_sparse_moe.gate."),  # Mixtral's router
)


@dataclass(frozen=True)
class Base:
    config: ModelConfig
    stored: Shapes  # as they were before any quantization
    left_out: Collection[str] = ()  # the parts that are not served, such as a vision tower

    @cached_property
    def embedding(self) -> str:
        return token_embedding(self.stored) or "model.embed_tokens.weight"

    @cached_property
    def head(self) -> str:
        return next((name for name in OUTPUT_HEADS if name in self.stored), f"{HEAD}.weight")

    @property
    def ends(self) -> tuple[str, str]:
        return self.embedding, self.head

    @cached_property
    def twins(self) -> dict[str, str]:
        """From each of a tied embedding and head to the other. A checkpoint may hold only one of them."""
        return dict([self.ends, (self.head, self.embedding)]) if self.config.tie_word_embeddings else {}

    @cached_property
    def shapes(self) -> Shapes:
        return {name: self.stored[twin] for name, twin in self.twins.items() if twin in self.stored} | self.stored

    @cached_property
    def linear_layers(self) -> dict[str, str]:
        """From each matrix that an engine can adapt as it runs to its layer."""
        names = {*projection_names(self.stored), *filter(_RECURRENT_INPUT.search, matrices(self.stored))}
        layers = {name: name.removesuffix(".weight") for name in names if ".experts." not in name}
        return layers | ({self.head: HEAD} if self.head in self.shapes else {})

    @property
    def values_per_rank(self) -> int:
        return sum(sum(self.shapes[name]) for name in self.linear_layers)

    def find(self, name: str) -> str | None:
        """Some checkpoints, such as GPT-2's, leave the first part of a path out. Others keep older names."""
        names = (self.head if name == f"{HEAD}.weight" else name, *(re.sub(*each, name) for each in _RENAMINGS))
        return next((each for each in names if each in self.shapes), None)

    def stored_name(self, name: str) -> str:
        return name if name in self.stored else self.twins[name]
