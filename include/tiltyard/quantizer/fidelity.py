"""How far an artifact's next-token distributions lie from its source's."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import fake_quantize
from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp
from safetensors import safe_open
from safetensors.torch import save_file

from tiltyard.errors import TiltyardError
from tiltyard.quantizer.chat_text import FIDELITY, ChatText
from tiltyard.quantizer.streamed_model import DEVICE, StreamedModel
from tiltyard.server.loading import load_config, load_tokenizer
from tiltyard.server.weights import Weights
from tiltyard.submission.measurements import Fidelity

_POSITIONS_AT_ONCE = 64


def token_ids(text: ChatText, folder: Path) -> torch.Tensor:
    context_length = getattr(load_config(folder), "max_position_embeddings", None)
    return torch.tensor(text.rows(load_tokenizer(folder), context_length), device=DEVICE)


class Reference:
    """The source's logits. They wait on disk, as a large vocabulary makes them hundreds of megabytes."""

    def __init__(self, config_folder: Path, source: Weights, scratch: Path) -> None:
        self._ids = token_ids(FIDELITY, config_folder)
        self._path = scratch / "reference.safetensors"
        save_file({"logits": _logits(config_folder, source, self._ids, "model").cpu()}, self._path)

    def compare(self, config_folder: Path, artifact: Weights) -> Fidelity:
        logits = _logits(config_folder, artifact, self._ids, "quantized model")
        following = self._ids[:, 1:]
        sums = torch.zeros(4, dtype=torch.float64)
        for row in range(len(following)):
            for start in range(0, following.shape[1], _POSITIONS_AT_ONCE):
                span = slice(start, min(start + _POSITIONS_AT_ONCE, following.shape[1]))
                with safe_open(self._path, "pt") as stored:
                    expected = stored.get_slice("logits")[row, span].to(DEVICE)
                sums += _sums(expected, logits[row, span], following[row, span]).cpu()
        kl, agreement, loss, source_loss = (sums / following.numel()).tolist()
        return Fidelity(
            kl_divergence=max(kl, 0),
            top_token_agreement=agreement,
            perplexity=_exp(loss),
            source_perplexity=_exp(source_loss),
            tokens=following.numel(),
            text_version=FIDELITY.version,
        )


@torch.no_grad()
def _logits(config_folder: Path, weights: Weights, ids: torch.Tensor, whose: str) -> torch.Tensor:
    streamed = StreamedModel(config_folder, weights)
    for name, layer in streamed.linear_layers().items():
        if (rounding := weights.input_quantization(name)) and rounding.dynamic is True:
            layer.register_forward_pre_hook(partial(_round_inputs, rounding))
    logits = streamed.model(ids, use_cache=False).logits
    if not all(extreme.isfinite() for extreme in torch.aminmax(logits)):
        raise TiltyardError(f"The {whose} answers ordinary text with NaN or infinite logits.")
    return logits


def _round_inputs(rounding: Any, layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """As vLLM's kernels do under w8a8 and fp8, where this is most of the error."""
    scale, zero_point = compute_dynamic_scales_and_zp(inputs[0], rounding, layer)
    return fake_quantize(inputs[0], scale, zero_point, rounding)


def _sums(expected: torch.Tensor, actual: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
    expected, actual = expected.log_softmax(-1), actual.log_softmax(-1)
    return torch.stack(
        [
            (expected.exp() * (expected - actual)).sum(),
            (expected.argmax(-1) == actual.argmax(-1)).float().sum(),
            -actual.gather(-1, following[:, None]).sum(),
            -expected.gather(-1, following[:, None]).sum(),
        ]
    )


def _exp(loss: float) -> float:
    return math.exp(min(loss, 700))  # JSON has no infinity
