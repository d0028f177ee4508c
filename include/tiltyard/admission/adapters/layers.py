"""Matches each of an adapter's tensors with one of its base's. Admission and the quantizer both do it here."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tiltyard.admission.adapters.base import HEAD, Base
from tiltyard.admission.adapters.config import CONFIG_FILE, MERGE, AdapterConfig
from tiltyard.admission.layout import part_of
from tiltyard.admission.tensors import Shapes, is_buffer
from tiltyard.admission.weights import name_some
from tiltyard.errors import InputError
from tiltyard.submission.source import CONV1D_FAMILIES

PEFT_PREFIX = "base_model.model."

# The adapter's own name, such as `default`, is in the keys of a state dict that was saved without PEFT.
_LORA_TENSOR = re.compile(
    r"(?P<module>.+)\.lora_(?P<role>(embedding_)?[AB]|magnitude_vector)(\.\w+)??(\.weight|(?P<bias>\.bias))?"
)
_TOKEN_ROWS = re.compile(r"(?P<module>.+)\.token_adapter\.trainable_tokens_delta(\.\w+)?")
# Where PEFT's wrappers keep a whole tensor.
_HOLDER = re.compile(r"\.(base_layer|token_adapter|original_module|modules_to_save(\.default)?)(?=\.)")
# What wrapped the model in training: a vision model, torch.compile, DDP, FSDP and activation checkpointing.
_WRAPPERS = {"language_model", "_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_RESAVE = "Save the adapter again with save_pretrained."
_REFUSALS = {
    "unknown": "The adapter has tensors that are neither LoRA's nor its base's: {}. " + MERGE,
    "stray": "The adapter has tensors for {}, and its base's checkpoint has no such layers. "
    "Set base_repo to the model that it was trained on, or: " + MERGE,
    "resized": "The adapter resizes the vocabulary, and does not hold all of {} at the new size. "
    "Save it again with save_embedding_layers=True, or train it with both in `modules_to_save`.",
    "misfit": "The adapter's {} does not have the shape of its base's. Set base_repo to the model it was trained on.",
    "unpaired": "The adapter does not have one lora_A and one lora_B for {}. " + _RESAVE,
    "variant": f"The adapter's tensors for {{}} disagree with `use_dora` or `lora_bias` in {CONFIG_FILE}. {_RESAVE}",
    "bias": "The adapter adds a bias to {}, where its base has no place for one. Train it without `lora_bias`.",
    "rank": f"The rank of {{}} is not the one that {CONFIG_FILE} gives. {_RESAVE}",
    "rows": f"The adapter's {{}} does not fit `trainable_token_indices` in {CONFIG_FILE}. {_RESAVE}",
    "untargeted": f"The adapter has tensors for {{}}, which {CONFIG_FILE} does not target. {_RESAVE}",
    "absent": f"{CONFIG_FILE} targets {{}}, for which the adapter has no tensors. {_RESAVE}",
}


@dataclass(frozen=True)
class Layer:
    path: str  # in the model
    tensor_a: str
    tensor_b: str
    rank: int
    scale: float
    transposed: bool  # the base's matrix is (inputs, outputs), as an embedding's is
    magnitude: str | None  # DoRA's


@dataclass
class Match:
    """What the adapter does to its base's tensors, by their names. A merge does it in this order."""

    shapes: Shapes  # of all of them, as the adapter leaves them
    stays_tied: bool  # by `ensure_weight_tying`, which PEFT honours only for the usual names of an embedding and a head
    copies: dict[str, str] = field(default_factory=dict)  # the adapter's tensor that takes its place
    rows: dict[str, tuple[str, list[int]]] = field(default_factory=dict)  # likewise, for some tokens alone
    layers: dict[str, Layer] = field(default_factory=dict)
    biases: dict[str, tuple[str, float]] = field(default_factory=dict)  # what is added, and its scale
    trained: set[str] = field(default_factory=set)  # the copies that are of `modules_to_save`
    left_out: set[str] = field(default_factory=set)  # the parts of the base that it adapts, and that are not served

    @property
    def rank(self) -> int:
        return max(layer.rank for layer in self.layers.values())

    @property
    def changed(self) -> set[str]:
        return {*self.copies, *self.rows, *self.layers, *self.biases}


def match_layers(config: AdapterConfig, adapter: Shapes, base: Base) -> Match:
    """Raises InputError with all that is wrong with its tensors."""
    matcher = _Matcher(config, adapter, base)
    matcher.match_all()
    if problems := [_REFUSALS[kind].format(name_some(names, 3)) for kind, names in matcher.refused.items() if names]:
        raise InputError(" ".join(problems))
    if not matcher.match.layers:
        raise InputError(f"The adapter has no LoRA matrices for a text model. {_RESAVE}")
    return matcher.match


class _Matcher:
    def __init__(self, config: AdapterConfig, adapter: Shapes, base: Base) -> None:
        self._config, self._adapter, self._base = config, adapter, base
        has_usual_name = any(".embed_tokens." in name or ".lm_head." in name for name in adapter)
        self.match = Match(dict(base.shapes), stays_tied=config.ensure_weight_tying and has_usual_name)
        self.refused: dict[str, set[str]] = defaultdict(set)

    def match_all(self) -> None:
        whole: dict[str, str] = {}
        rows: dict[str, str] = {}
        layers: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for tensor in self._adapter:
            name = tensor.removeprefix(PEFT_PREFIX)
            if (part := part_of(_unwrapped(name))) in self._base.left_out:
                self.match.left_out.add(part)
            elif found := _LORA_TENSOR.fullmatch(name):
                layers[found["module"]].append(
                    (found["role"].removeprefix("embedding_") + (found["bias"] or ""), tensor)
                )
            elif found := _TOKEN_ROWS.fullmatch(name):
                rows[found["module"]] = tensor
            elif not is_buffer(name):
                whole[name] = tensor
        self._match_copies(whole)
        self._match_rows(rows)
        for module, tensors in layers.items():
            self._match_layer(module, tensors)
        if not any(self.refused.values()):
            self.refused["absent"] = self._absent()

    def _match_copies(self, tensors: dict[str, str]) -> None:
        """One of `modules_to_save` is its module's alone. Any other is loaded into the base, tied twin and all."""
        base, match, trained = self._base, self.match, {}
        for name, tensor in tensors.items():
            path = _unwrapped(_HOLDER.sub("", name))
            if (target := base.find(path)) is None:
                self.refused["unknown"].add(name)
            elif ".modules_to_save." in name or (self._config.saves(path) and ".original_module." not in name):
                trained[target] = tensor
            else:
                match.copies[target] = tensor
        for name, twin in base.twins.items():
            if name in trained and match.stays_tied:
                match.copies[twin] = trained[name]
            # A twin that the checkpoint holds may differ from it, whatever the config says.
            elif name in match.copies and base.stored.get(twin) != self._adapter[match.copies[name]]:
                match.copies.setdefault(twin, match.copies[name])
        match.copies |= trained
        match.trained = set(trained)

        by_token = {*base.ends, base.head.removesuffix("weight") + "bias"} & base.shapes.keys()
        for target, tensor in match.copies.items():
            shape, before = self._adapter[tensor], base.shapes[target]
            if shape == before or (target in by_token and len(shape) == len(before) and shape[1:] == before[1:]):
                match.shapes[target] = shape
            else:
                self.refused["misfit"].add(tensor.removeprefix(PEFT_PREFIX))
        if len({match.shapes[name][:1] for name in by_token}) > 1:
            self.refused["resized"] |= by_token

    def _match_rows(self, tensors: dict[str, str]) -> None:
        base, match = self._base, self.match
        for module, tensor in tensors.items():
            target, tokens = base.find(f"{_unwrapped(module)}.weight"), self._config.trained_tokens(module)
            if target == base.head and base.twins and not tokens:
                continue  # a repetition of the embedding's, which it gets below
            count, *width = match.shapes.get(target or "") or (0,)
            if target and self._adapter[tensor] == (len(tokens), *width) and max(tokens, default=count) < count:
                match.rows[target] = tensor, tokens
            else:
                self.refused["rows"].add(module)
        if base.twins and base.embedding in match.rows and base.head not in match.trained:
            match.rows.setdefault(base.head, match.rows[base.embedding])

    def _match_layer(self, module: str, tensors: list[tuple[str, str]]) -> None:
        base, config, match, path, roles = self._base, self._config, self.match, _unwrapped(module), dict(tensors)
        matrix, bias = base.find(f"{path}.weight"), base.find(f"{path}.bias")
        if matrix is None or len(match.shapes[matrix]) != 2:
            self.refused["stray"].add(module)
            return
        if len(roles) < len(tensors) or not roles.keys() >= {"A", "B"} or matrix in match.layers:
            self.refused["unpaired"].add(module)
            return
        is_conv1d = base.config.model_type in CONV1D_FAMILIES and matrix != base.head
        transposed = is_conv1d or ".lora_embedding_A" in roles["A"]
        outputs, inputs = match.shapes[matrix][:: -1 if transposed else 1]
        shape_a, shape_b, rank = self._adapter[roles["A"]], self._adapter[roles["B"]], config.rank(module)
        vectors = {role: self._adapter[tensor] for role, tensor in roles.items() if role not in ("A", "B")}
        asked_for = {"magnitude_vector": config.use_dora, "B.bias": config.lora_bias}
        is_twin = match.stays_tied and matrix in base.twins
        if (shape_a[1:], shape_b[:-1]) != ((inputs,), (outputs,)):
            self.refused["misfit"].add(module)
        elif (shape_a[0], shape_b[1]) != (rank, rank):
            self.refused["rank"].add(module)
        elif vectors != {role: (outputs,) for role, is_on in asked_for.items() if is_on}:
            self.refused["variant"].add(module)
        elif config.lora_bias and not bias:
            self.refused["bias"].add(module)
        elif {config.targets(module), config.targets(path)} == {False} and not is_twin:
            self.refused["untargeted"].add(module)
        else:
            scale, magnitude = config.scale(module), roles.get("magnitude_vector")
            match.layers[matrix] = Layer(
                HEAD if matrix == base.head else path, roles["A"], roles["B"], rank, scale, transposed, magnitude
            )
            if bias and config.lora_bias:
                match.biases[bias] = roles["B.bias"], scale

    def _absent(self) -> set[str]:
        base, config, match = self._base, self._config, self.match
        layers = base.linear_layers | {base.embedding: base.embedding.removesuffix(".weight")}
        done = match.layers.keys() | match.trained
        absent = {layer for matrix, layer in layers.items() if matrix not in done and config.targets(layer)}
        absent |= {name for name in base.shapes if config.saves(name) and not is_buffer(name)} - match.copies.keys()
        return absent | ({"trainable_token_indices"} if config.trainable_token_indices and not match.rows else set())


def _unwrapped(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)
