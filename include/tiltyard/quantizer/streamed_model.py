"""transformers' own model, with each block's weights read just before it runs and dropped just after.

A forward pass therefore needs memory for one block, however large the model.
"""

from collections.abc import Iterator
from pathlib import Path

import torch
from accelerate import init_empty_weights
from torch import nn
from transformers import AutoModelForCausalLM
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import convert_and_load_state_dict_in_model
from transformers.modeling_utils import LoadStateDictConfig
from transformers.pytorch_utils import Conv1D

from tiltyard.errors import TiltyardError
from tiltyard.modeling.heap import release_freed_memory
from tiltyard.modeling.loading import plain_config
from tiltyard.modeling.tensor_names import stored_names, tied_and_unsaved
from tiltyard.modeling.weights import Weights

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class StreamedModel:
    def __init__(self, config_folder: Path, weights: Weights) -> None:
        with init_empty_weights(include_buffers=False):
            self.model = AutoModelForCausalLM.from_config(plain_config(config_folder), dtype=torch.float32).eval()
        for module in self.model.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(DEVICE))
        self._weights = weights
        self._conversions = get_model_conversion_mapping(self.model)
        self._stored_as = stored_names(self.model, weights.names)
        self._borrowed = tied_and_unsaved(self.model, self._stored_as)
        parameters = dict(self.model.named_parameters(remove_duplicate=False))
        if absent := sorted(parameters.keys() - self._stored_as.keys() - self._borrowed.keys()):
            raise TiltyardError(f"The checkpoint lacks the tensor {absent[0]!r}. Save the model again.")
        for path, unit in self._units("", self.model):
            unit.register_forward_pre_hook(lambda unit, _, path=path: self._load(path, unit))
            unit.register_forward_hook(lambda unit, *_: _unload(unit))

    def linear_layers(self) -> dict[str, nn.Module]:
        """By the stored name of their matrix. Experts are not among them: transformers stacks those."""
        return {
            stored[0]: module
            for path, module in self.model.named_modules()
            if isinstance(module, nn.Linear | Conv1D) and len(stored := self._stored_as.get(f"{path}.weight", [])) == 1
        }

    def _units(self, path: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
        """The blocks, and each layer outside them that has weights."""
        is_block = path.rstrip(".").rpartition(".")[2].isdigit()
        if is_block or any(True for _ in module.parameters(recurse=False)):
            yield path, module
        else:
            for name, child in module.named_children():
                yield from self._units(f"{path}{name}.", child)

    def _load(self, path: str, unit: nn.Module) -> None:
        tensors = [f"{path}{name}" for name in unit.state_dict()]
        state = {name: self._weights.deferred(name) for each in tensors for name in self._stored_as.get(each, [])}
        state |= {each: self._weights.deferred(self._borrowed[each]) for each in tensors if each in self._borrowed}
        config = LoadStateDictConfig(dtype=torch.float32, device_map={"": DEVICE}, weight_mapping=self._conversions)
        convert_and_load_state_dict_in_model(self.model, state, config)
        if unfit := [name for name, parameter in unit.named_parameters() if parameter.is_meta]:
            raise TiltyardError(
                f"The tensor {path + unfit[0]!r} is incomplete, or has another shape than config.json gives it. "
                "Save the model again."
            )


def _unload(unit: nn.Module) -> None:
    for module in unit.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(parameter.to("meta"), requires_grad=False))
    release_freed_memory()
