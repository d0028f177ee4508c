"""Rounds and packs one matrix at a time with llmcompressor's model-free parts: to the nearest value, or by GPTQ."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import compressed_tensors
import torch
from compressed_tensors.compressors import compress_module
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.quantization import QuantizationArgs, initialize_module_for_quantization, preset_name_to_scheme
from llmcompressor.entrypoints.model_free import converter
from llmcompressor.entrypoints.model_free.validate import validate_config
from llmcompressor.modifiers.gptq.gptq_quantize import quantize_weight
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

from tiltyard.modeling.weights import Weights
from tiltyard.quantizer.chat_text import CALIBRATION
from tiltyard.quantizer.fidelity import token_ids
from tiltyard.quantizer.layer_plan import LayerPlan
from tiltyard.quantizer.shards import Tensors, require_finite, save_shard
from tiltyard.quantizer.streamed_model import DEVICE, StreamedModel

PRESETS = {"w8a16": "W8A16", "w8a8": "W8A8", "fp8": "FP8_DYNAMIC", "w4a16": "W4A16", "w4a16_gptq": "W4A16"}
log = logging.getLogger(__name__)

_PROGRESS_LINES = 5


class Rounder:
    def __init__(self, plan: LayerPlan) -> None:
        scheme = preset_name_to_scheme(PRESETS[plan.scheme], ["Linear"])
        # The weight-only presets use groups of 128, which many widths do not divide.
        strategy = "group" if plan.group_size else "channel"
        scheme.weights = QuantizationArgs(
            num_bits=scheme.weights.num_bits, type=scheme.weights.type, strategy=strategy, group_size=plan.group_size
        )
        scheme.format = infer_module_format(torch.nn.Linear, scheme)
        self._plan = plan
        self._config = validate_config(None, scheme, plan.ignore)
        (self._scheme,) = self._config.config_groups.values()

    @torch.no_grad()
    def nearest(self, name: str, weight: torch.Tensor) -> Tensors:
        return _packed(name, self._scaled(weight))

    @torch.no_grad()
    def calibrated(self, name: str, weight: torch.Tensor, hessian: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        """The packed tensors, and the matrix that they stand for."""
        require_finite({name: weight})
        layer = self._scaled(weight)
        # The columns with the largest inputs are rounded first, which leaves no trace in the stored format.
        ordered = self._scheme.weights.model_copy(update={"actorder": "weight"})
        scale = layer.weight_scale.float()
        batch = (layer.weight.to(torch.float32, copy=True), hessian, scale, torch.zeros_like(scale))
        rounded = quantize_weight(*(tensor[None] for tensor in batch), None, ordered)[0][0]
        layer.weight.data = rounded.to(weight.dtype)
        return _packed(name, layer), rounded

    def quantization_config(self) -> dict[str, Any]:
        config = converter.ModelFreePtqConverter(self._config).update_config(None).model_dump(mode="json")
        return config | {"version": compressed_tensors.__version__}

    def _scaled(self, weight: torch.Tensor) -> torch.nn.Module:
        weight = (weight.T if self._plan.transposed else weight).to(DEVICE).contiguous()
        # Made empty, as drawing random weights to overwrite would take half of the time.
        layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        layer.weight = torch.nn.Parameter(weight, requires_grad=False)
        initialize_module_for_quantization(layer, self._scheme, force_zero_point=False)
        converter.calibrate_weight(layer)
        return layer


def _packed(name: str, layer: torch.nn.Module) -> Tensors:
    compress_module(layer)
    packed = {key: tensor.cpu() for key, tensor in layer.state_dict(prefix=name.removesuffix("weight")).items()}
    require_finite(packed)
    return packed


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
