"""GPTQ: round each matrix so that its outputs on chat text move least.

All the calibration text is one batch, so one forward pass does it. Each layer is rounded as its inputs arrive, and the
layers after it are calibrated on what it then gives.
"""

import logging
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

from tiltyard.modeling.weights import Weights
from tiltyard.quantizer.chat_text import CALIBRATION
from tiltyard.quantizer.fidelity import token_ids
from tiltyard.quantizer.rounding import Rounder
from tiltyard.quantizer.shards import Tensors, save_shard
from tiltyard.quantizer.streamed_model import StreamedModel

log = logging.getLogger(__name__)

_PROGRESS_LINES = 5


class Calibration:
    """The packed layers, kept on disk until their shard's turn."""

    def __init__(self, rounder: Rounder, source: Weights, scratch: Path) -> None:
        self._rounder, self._source, self._scratch = rounder, source, scratch
        self._done: dict[str, Path] = {}

    @torch.no_grad()
    def run(self, config_folder: Path, tensors: frozenset[str]) -> None:
        ids = token_ids(CALIBRATION, config_folder)
        streamed = StreamedModel(config_folder, self._source)
        layers = {name: layer for name, layer in streamed.linear_layers().items() if name in tensors}
        log.info("Calibrating %d of %d layers on %d tokens of chat text", len(layers), len(tensors), ids.numel())
        for name, layer in layers.items():
            layer.register_forward_pre_hook(partial(self._round, name, len(layers)))
        streamed.model.base_model(ids, use_cache=False)

    def packed(self, name: str) -> Tensors | None:
        return load_file(self._done[name]) if name in self._done else None

    def _round(self, name: str, total: int, layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        rows = inputs[0].flatten(0, -2)
        packed, rounded = self._rounder.calibrated(name, self._source[name], hessian=rows.T @ rows / len(rows))
        layer.weight.data = rounded.T if isinstance(layer, Conv1D) else rounded
        path = self._done[name] = self._scratch / f"calibrated-{len(self._done)}.safetensors"
        save_shard(packed, path)
        if len(self._done) % -(-total // _PROGRESS_LINES) == 0:
            log.info("Calibrated %d of %d layers", len(self._done), total)
