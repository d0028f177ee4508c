"""What `vllm serve` is started with: its GPUs, its share of their memory, its command and its environment."""

import math
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from transformers import PretrainedConfig

from tiltyard.admission.adapters.merging import ALWAYS_TIED
from tiltyard.admission.hybrids import hybrid_cache
from tiltyard.errors import TiltyardError
from tiltyard.modeling.hardware import require_gpus
from tiltyard.modeling.loading import load_config
from tiltyard.server.engines.vllm import budget
from tiltyard.server.engines.vllm.budget import GIB
from tiltyard.server.spec import ServerSpec
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.source import CacheShape

HOST = "127.0.0.1"
MODEL_NAME = "artifact"
MAX_SEQUENCES = 512
MAX_REQUESTS = 128

SETTINGS = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": HOST,
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "75",  # longer than our client keeps an idle connection
    "VLLM_KEEP_ALIVE_ON_ENGINE_DEATH": "0",
    "VLLM_MAX_STOP_STRINGS": "256",  # a submission's 64, a client's 64 and the format's own; the default is 4
    "VLLM_LOGGING_COLOR": "0",
    "PYTHONUNBUFFERED": "1",
}
# The workers of one machine have no reason to listen on its network.
LINUX_SETTINGS = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
# vLLM reads a local folder, so it needs no credentials. A Kubernetes Service named vllm sets VLLM_PORT to a URL.
WITHHELD = ("AWS_", "HF_TOKEN", "OTEL_", "VLLM_PORT")
SHARED_GPU_REQUESTS = 16


@dataclass(frozen=True)
class Launch:
    spec: ServerSpec
    folder: Path
    port: int
    context_length: int
    memory_share: float | None  # None where there is no GPU to measure
    api_key: str = field(default_factory=secrets.token_hex, repr=False)
    cache_bytes: int | None = None  # in place of a share
    tokenizer: Path | None = None  # ours, as vLLM finds stop words in text that it decodes itself
    sequences: int = MAX_SEQUENCES

    @property
    def requests_in_flight(self) -> int:
        return max(1, min(MAX_REQUESTS, self.sequences // self.spec.generation_params.candidates))

    def command(self) -> list[str]:
        flags = [
            f"--host={HOST}",
            f"--port={self.port}",
            f"--served-model-name={MODEL_NAME}",
            "--no-trust-remote-code",
            "--config-format=hf",
            "--tokenizer-mode=hf",
            "--load-format=safetensors",
            "--generation-config=vllm",  # vLLM's neutral defaults, not the repo's
            "--logprobs-mode=raw_logprobs",
            "--enable-prefix-caching",  # lets a request's candidates share one prefill
            "--structured-outputs-config.backend=guidance",  # so that both engines read one grammar
            f"--max-model-len={self.context_length}",
            f"--max-num-seqs={self.sequences}",  # a variant may have more candidates than the server is sized for
            f"--tensor-parallel-size={max(1, self.spec.gpus)}",
            "--disable-uvicorn-access-log",
        ]
        if _needs_transformers_class(load_config(self.folder)):
            flags.append("--model-impl=transformers")
        if self.tokenizer:
            flags.append(f"--tokenizer={self.tokenizer.absolute()}")
        if self.memory_share is not None:
            flags.append(f"--gpu-memory-utilization={self.memory_share}")
        if self.cache_bytes is not None:
            flags.append(f"--kv-cache-memory-bytes={self.cache_bytes}")
        if (slots := self.spec.adapter_slots).count:
            # On a CPU, one more for the adapter of zeros.
            count = slots.count + (self.memory_share is None)
            flags += ["--enable-lora", f"--max-loras={count}", f"--max-lora-rank={slots.rank}"]
        return [*self.spec.vllm_command, "serve", str(self.folder.absolute()), *flags, *self.spec.vllm_arguments]

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        environment = {name: value for name, value in inherited.items() if not name.startswith(WITHHELD)}
        program = Path(self.spec.vllm_command[0])
        if program.is_absolute():
            # vLLM compiles kernels with tools that are installed beside it, such as ninja.
            environment["PATH"] = os.pathsep.join([str(program.parent), inherited.get("PATH", os.defpath)])
        platform_settings = LINUX_SETTINGS if sys.platform == "linux" else {}
        if self.spec.adapter_slots.count:
            environment["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "1"
        return environment | SETTINGS | platform_settings | {"VLLM_API_KEY": self.api_key}


def _needs_transformers_class(config: PretrainedConfig) -> bool:
    """vLLM's own would ignore this model's head."""
    return ALWAYS_TIED.get(config.model_type, False) and not config.tie_word_embeddings


def choose_gpus(reserved: int) -> list[torch.device]:
    """vLLM takes the first GPUs that are visible, one for each rank."""
    require_gpus(reserved, "the server")
    return [torch.device("cuda", index) for index in range(reserved or int(torch.cuda.is_available()))]


def memory_share(gpus: Sequence[torch.device], wanted_bytes: float = math.inf) -> float:
    """--gpu-memory-utilization: one share of each GPU's total memory, which must be free on all of them."""
    shares = []
    for gpu in gpus:
        free, total = torch.cuda.mem_get_info(gpu)
        if (allowance := budget.engine_allowance(free, total)) < GIB:
            raise TiltyardError(
                f"GPU {gpu.index} has {free / GIB:.1f} of {total / GIB:.1f} GiB free: too little for vLLM"
            )
        shares.append(min(allowance, wanted_bytes) / total)
    return math.floor(min(shares) * 1000) / 1000


def modest_bytes(weight_bytes: int, shape: CacheShape, params: GenerationParams) -> int:
    """What to take of a GPU that is not reserved, where other servers and the quantizer need room too."""
    return math.ceil(budget.engine_need(weight_bytes, budget.cache_bytes(shape, params, SHARED_GPU_REQUESTS)))


def cache_shape(config: PretrainedConfig) -> CacheShape:
    heads, layers = config.num_attention_heads, config.num_hidden_layers
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    values = 2 * (getattr(config, "num_key_value_heads", None) or heads) * head_size
    return hybrid_cache(config.to_dict(), layers, values) or CacheShape(values_per_token=layers * values)


def cache_of_share(gpus: Sequence[torch.device], share: float, weight_bytes: int, adapter_values: int) -> float:
    """What is left for the cache on the smallest GPU."""
    total = min(torch.cuda.mem_get_info(gpu)[1] for gpu in gpus)
    return share * total - budget.engine_need(weight_bytes / len(gpus) + 2 * adapter_values, cache=0)


def most_sequences(shape: CacheShape, cache_bytes: float) -> int:
    """--max-num-seqs. vLLM does not start a hybrid unless its cache holds the recurrent state of so many."""
    if not shape.bytes_per_sequence:
        return MAX_SEQUENCES
    return max(1, min(MAX_SEQUENCES, int(cache_bytes // shape.bytes_per_sequence)))
