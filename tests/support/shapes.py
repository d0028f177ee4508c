"""The tensor shapes of well-known models, from their published configs, so that tests need no weights."""

import math
from dataclasses import dataclass

from tiltyard.admission.adapters.base import Base
from tiltyard.admission.config import ModelConfig
from tiltyard.admission.projections import find_projections
from tiltyard.submission.source import ModelFacts, Source


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    vocabulary: int
    head_size: int = 128
    experts: int = 0

    def tensors(self):
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        block = {f"self_attn.{name}_proj": (keys, self.hidden) for name in "kv"}
        block |= {"self_attn.q_proj": (queries, self.hidden), "self_attn.o_proj": (self.hidden, queries)}
        for mlp in [f"mlp.experts.{number}" for number in range(self.experts)] or ["mlp"]:
            block |= {f"{mlp}.{name}_proj": (self.intermediate, self.hidden) for name in ("gate", "up")}
            block[f"{mlp}.down_proj"] = (self.hidden, self.intermediate)
        ends = dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], (self.vocabulary, self.hidden))
        return ends | {
            f"model.layers.{n}.{name}.weight": shape for n in range(self.layers) for name, shape in block.items()
        }

    def facts(self):
        """Of the model saved in one file, as transformers 5 does up to 50 GB."""
        tensors = self.tensors()
        sizes = [math.prod(shape) for shape in tensors.values()]
        files = {"weight_files": ["model.safetensors"], "other_files": [], "weight_bytes": 2 * sum(sizes)}
        return ModelFacts(
            source=Source(kind="hub", location="owner/model", revision="commit", **files),
            architecture="MixtralForCausalLM" if self.experts else "LlamaForCausalLM",
            num_parameters=sum(sizes),
            context_length=8192,
            num_layers=self.layers,
            attention_heads=self.heads,
            kv_heads=self.kv_heads,
            head_size=self.head_size,
            projections=find_projections("llama", tensors),
            largest_tensor=max(sizes),
            adapter_values_per_rank=Base(ModelConfig(model_type="llama"), tensors).values_per_rank,
        )


SHAPES = {
    "SmolLM2-135M": Shape(30, 576, 1536, 9, 3, 49_152, head_size=64),
    "Llama-8B": Shape(32, 4096, 14_336, 32, 8, 128_256),
    "Nemo-12B": Shape(40, 5120, 14_336, 32, 8, 131_072),
    "Mistral-Small-24B": Shape(40, 5120, 32_768, 32, 8, 131_072),
    "Llama-70B": Shape(80, 8192, 28_672, 64, 8, 128_256),
    "Qwen2.5-72B": Shape(80, 8192, 29_568, 64, 8, 152_064),
    "Mixtral-8x7B": Shape(32, 4096, 14_336, 32, 8, 32_000, experts=8),
    "Qwen3-30B-A3B": Shape(48, 2048, 768, 32, 4, 151_936, experts=128),
}
