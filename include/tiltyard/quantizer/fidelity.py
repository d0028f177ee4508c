"""How far an artifact's next-token distributions lie from its source's."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import fake_quantize
from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp
from safetensors import safe_open
from safetensors.torch import save_file

from tiltyard.errors import TiltyardError
from tiltyard.modeling.loading import load_config
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.modeling.weights import Weights
from tiltyard.quantizer.chat_text import FIDELITY, ChatText
from tiltyard.quantizer.spec import Probe
from tiltyard.quantizer.streamed_model import DEVICE, StreamedModel
from tiltyard.submission.scores.measurements import Fidelity

_POSITIONS_AT_ONCE = 64

# Puts an adapter on a model for the length of a forward pass.
Adapting = Callable[[torch.nn.Module], AbstractContextManager[object]]


def token_ids(text: ChatText, folder: Path) -> torch.Tensor:
    context_length = getattr(load_config(folder), "max_position_embeddings", None)
    return torch.tensor(text.rows(load_tokenizer(folder), context_length), device=DEVICE)


class Reference:
    """The source's logits. They wait on disk, as a large vocabulary makes them hundreds of megabytes."""

    def __init__(
        self,
        config_folder: Path,
        source: Weights,
        scratch: Path,
        adapting: Adapting = nullcontext,
        length: int | None = None,
    ) -> None:
        """With a `length`, only so many tokens of each chat are read."""
        self._ids = token_ids(FIDELITY, config_folder)[:, :length]
        self._path = scratch / "reference.safetensors"
        save_file({"logits": _logits(config_folder, source, self._ids, "model", adapting).cpu()}, self._path)

    def compare(self, config_folder: Path, artifact: Weights, adapting: Adapting = nullcontext) -> Fidelity:
        logits = _logits(config_folder, artifact, self._ids, "quantized model", adapting)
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

    def probes(self, config_folder: Path, count: int) -> list[Probe]:
        """The source's choices at evenly spaced places, with which a running server can be compared."""
        vocabulary = Vocabulary(load_tokenizer(config_folder))
        rows, length = self._ids.shape
        probes = []
        with safe_open(self._path, "pt") as stored:
            for number in range(count):
                row, last = divmod((number + 1) * rows * length // (count + 1), length)
                choice = int(stored.get_slice("logits")[row, last].argmax())
                text = vocabulary.without_special_tokens(vocabulary.decode_continuation([choice]))
                probes.append(Probe(prompt=self._ids[row, : last + 1].tolist(), text=text))
        return probes


@torch.no_grad()
def _logits(config_folder: Path, weights: Weights, ids: torch.Tensor, whose: str, adapting: Adapting) -> torch.Tensor:
    streamed = StreamedModel(config_folder, weights)
    for name, layer in streamed.linear_layers().items():
        if (rounding := weights.input_quantization(name)) and rounding.dynamic is True:
            layer.register_forward_pre_hook(partial(_round_inputs, rounding))
    with adapting(streamed.model):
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
