"""Compares a checkpoint's tensors with those that transformers would load."""

import re
from collections.abc import Collection, Iterator

import torch
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import convert_and_load_state_dict_in_model
from transformers.modeling_utils import LoadStateDictConfig

from tiltyard.admission.completeness import absence
from tiltyard.admission.quantized import Quantization, logical_shapes
from tiltyard.admission.tensors import Shapes, is_buffer
from tiltyard.admission.trial.runner import TrialResult
from tiltyard.admission.weights import name_some
from tiltyard.modeling.tensor_names import stored_names, tied_and_unsaved

# Other methods give their tensors names of their own.
_COMPARABLE_METHODS = ("compressed-tensors", "gptq", "awq", "fp8")
_BLOCK = re.compile(r"(.*?\.)(\d+)\.")


def compare_tensors(model: PreTrainedModel, stored: Shapes, quantization: Quantization | None) -> TrialResult:
    if quantization and quantization.method not in _COMPARABLE_METHODS:
        return TrialResult()
    shapes = logical_shapes(stored, quantization) if quantization else stored
    stored_as = stored_names(model, shapes)
    used = {name for names in stored_as.values() for name in names}
    unused = {name for name in shapes.keys() - used if not is_buffer(name)}
    if quantization:  # quantizers add biases of zeros
        unused = {name for name in unused if not name.endswith(".bias")}
    parameters = dict(model.named_parameters(remove_duplicate=False))
    absent = parameters.keys() - stored_as.keys() - tied_and_unsaved(model, stored_as).keys()
    if absent:
        instead = f" They hold {name_some(unused, 3)}, which the model does not know." if unused else ""
        return TrialResult(problems=[absence(set(absent)) + instead])

    # Packing changes the sides of a projection.
    exact = {name: shapes[name] for name in used if not (quantization and _is_packed(name, stored))}
    problems = [*_shape_problems(model, exact, stored_as)]
    if lost := _parts_of_the_model(model, unused, used):
        problems.append(
            f"The model that config.json describes would not use {name_some(lost)}. Use the config that was saved "
            "with these weights; if they are LoRA matrices, merge them first (PEFT's merge_and_unload)."
        )
    spare = sorted(unused - lost)
    warnings = [f"the model has no use for {name_some(spare)}, and is served without"] if spare else []
    return TrialResult(problems=problems, warnings=warnings, spare_tensors=spare)


def _is_packed(name: str, stored: Shapes) -> bool:
    return name not in stored or f"{name}_scale" in stored


def _shape_problems(model: PreTrainedModel, shapes: Shapes, stored_as: dict[str, list[str]]) -> Iterator[str]:
    state = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    config = LoadStateDictConfig(device_map={"": "meta"}, weight_mapping=get_model_conversion_mapping(model))
    report, _ = convert_and_load_state_dict_in_model(model, state, config)
    for tensor, found, expected in sorted(report.mismatched_keys)[:1]:
        others = f", and {len(report.mismatched_keys) - 1} more differ" if len(report.mismatched_keys) > 1 else ""
        [name] = names if len(names := stored_as[tensor]) == 1 else [tensor]
        yield (
            f"{name!r} has the shape {list(found)}, where config.json makes it {list(expected)}{others}. "
            "Use the config that was saved with these weights."
        )
    if report.conversion_errors:
        yield f"The parts of {name_some(report.conversion_errors)} do not fit together. Save the model again."


def _parts_of_the_model(model: PreTrainedModel, unused: Collection[str], used: Collection[str]) -> set[str]:
    """Those without which it would answer otherwise: in one of its stacks of blocks, or below one of its layers."""
    stacks = {match[1] for name in used if (match := _BLOCK.match(name))}
    layers = tuple({name.rpartition(".")[0] + "." for name in used if not _BLOCK.match(name)})
    depth = getattr(model.config, "num_hidden_layers", 0)
    # These blocks predict further tokens, and only training and speculative decoding use them.
    extra_blocks = range(depth, depth + (getattr(model.config, "num_nextn_predict_layers", None) or 0))

    def is_part(name: str) -> bool:
        if (match := _BLOCK.match(name)) and match[1] in stacks:
            return int(match[2]) not in extra_blocks
        return name.startswith(layers) or ".lora_" in name

    return set(filter(is_part, unused))
