"""Matches each of an adapter's tensors with a layer of its base. Admission and the quantizer both do it here."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tiltyard.admission.adapters.config import CONFIG_FILE, MERGE, AdapterConfig
from tiltyard.admission.projections import projection_names
from tiltyard.admission.tensors import Shapes, token_embedding
from tiltyard.admission.weights import name_some

HEAD = "lm_head"
PEFT_PREFIX = "base_model.model."

# The adapter's own name, such as `default`, is in the keys of a state dict that was saved without PEFT.
_LORA_TENSOR = re.compile(r"(?P<module>.+)\.lora_(?P<side>[AB])(\.\w+)?\.weight")
# What wrapped the model in training: a vision model, torch.compile, DDP, FSDP and activation checkpointing.
_WRAPPERS = {"language_model", "_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_RESAVE = "Save the adapter again with save_pretrained."
_REFUSALS = {
    "unknown": "The adapter has tensors that are not LoRA matrices of a linear layer: {}. " + MERGE,
    "stray": "The adapter has tensors for {}, and its base has no such linear layers outside its experts. "
    "Set base_repo to the model that it was trained on, or: " + MERGE,
    "resized": "The adapter's {} has another vocabulary than its base, and the engines cannot resize one. " + MERGE,
    "misfit": "The adapter's {} does not have the shape of its base's. Set base_repo to the model it was trained on.",
    "unpaired": "The adapter does not have one lora_A and one lora_B for {}. " + _RESAVE,
    "rank": f"The rank of {{}} is not the one that {CONFIG_FILE} gives. {_RESAVE}",
    "untargeted": f"The adapter has tensors for {{}}, which {CONFIG_FILE} does not target. {_RESAVE}",
    "absent": f"{CONFIG_FILE} targets {{}}, for which the adapter has no tensors. {_RESAVE}",
}


@dataclass(frozen=True)
class Layer:
    tensor_a: str
    tensor_b: str
    rank: int
    scale: float
    sides: int  # its inputs and outputs together


@dataclass
class Match:
    layers: dict[str, Layer] = field(default_factory=dict)  # by their paths in the base model
    copies: dict[str, str] = field(default_factory=dict)  # whole matrices that PEFT saved too, and the base's of each
    problems: list[str] = field(default_factory=list)

    @property
    def rank(self) -> int:
        return max(layer.rank for layer in self.layers.values())


def values_per_rank(base: Shapes) -> int:
    return sum(sum(base[name]) for name in _adaptable(base).values())


def match_layers(config: AdapterConfig, adapter: Shapes, base: Shapes, *, transposed: bool) -> Match:
    """`transposed` says that the base's projections are stored as (inputs, outputs)."""
    match, adaptable = Match(), _adaptable(base)
    refused: dict[str, set[str]] = defaultdict(set)
    pairs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for tensor, shape in adapter.items():
        name = tensor.removeprefix(PEFT_PREFIX)
        if found := _LORA_TENSOR.fullmatch(name):
            pairs[found["module"]].append((found["side"], tensor))
        elif (original := _original(_unwrapped(name), base)) is None:
            refused["unknown"].add(name)
        elif shape != base[original]:
            refused["resized"].add(name)
        else:
            match.copies[tensor] = original

    for module, sides in pairs.items():
        path = _unwrapped(module)
        if (matrix := _stored_name(path, adaptable)) is None:
            refused["stray"].add(module)
            continue
        if sorted(side for side, _ in sides) != ["A", "B"] or path in match.layers:
            refused["unpaired"].add(module)
            continue
        (_, tensor_a), (_, tensor_b) = sorted(sides)
        outputs, inputs = base[adaptable[matrix]][:: -1 if transposed and path != HEAD else 1]
        shape_a, shape_b, rank = adapter[tensor_a], adapter[tensor_b], config.rank(module)
        if (shape_a[1:], shape_b[:-1]) != ((inputs,), (outputs,)):
            refused["resized" if path == HEAD and shape_a[1:] == (inputs,) else "misfit"].add(module)
        elif (shape_a[0], shape_b[1]) != (rank, rank):
            refused["rank"].add(module)
        elif {config.targets(module), config.targets(path)} == {False}:
            refused["untargeted"].add(module)
        else:
            match.layers[path] = Layer(tensor_a, tensor_b, rank, config.scale(module), inputs + outputs)

    if not refused:
        adapted = {_stored_name(path, adaptable) for path in match.layers}
        refused["absent"] = {module for module in adaptable.keys() - adapted if config.targets(module)}
    match.problems = [_REFUSALS[kind].format(name_some(names, 3)) for kind, names in refused.items() if names]
    if not (match.layers or match.problems):
        match.problems.append(f"The adapter has no LoRA matrices. {_RESAVE}")
    return match


def _adaptable(base: Shapes) -> dict[str, str]:
    """From each linear layer, as the checkpoint names it, to its matrix."""
    layers = {name.removesuffix(".weight"): name for name in projection_names(base) if ".experts." not in name}
    return layers | ({HEAD: head} if (head := _head(base)) else {})


def _head(base: Shapes) -> str | None:
    """A tied head is not in the checkpoint."""
    return f"{HEAD}.weight" if f"{HEAD}.weight" in base else token_embedding(base)


def _stored_name(path: str, adaptable: dict[str, str]) -> str | None:
    """Some checkpoints, such as GPT-2's, leave the first part of a path out."""
    short = re.sub(r"^(model|transformer)\.", "", path)
    return next((name for name in (path, short) if name in adaptable), None)


def _original(name: str, base: Shapes) -> str | None:
    """PEFT saves the whole head or embedding beside an adapter that targets it."""
    name, embedding = name.replace(".base_layer.", "."), token_embedding(base)
    if name == f"{HEAD}.weight":
        return _head(base)
    return embedding if embedding and f".{name}".endswith(f".{embedding}") else None


def _unwrapped(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)
