"""adapter_config.json. Each key is honoured, is known to matter only in training, or is refused."""

import math
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any

import regex
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from tiltyard.errors import InputError
from tiltyard.validation import brief, explain

CONFIG_FILE = "adapter_config.json"
MERGE = "Merge it into its base (PEFT's merge_and_unload) and submit the result."

_MATCH_SECONDS = 3  # for all of one config's regular expressions
_WITHOUT_EFFECT = {
    *("auto_mapping", "inference_mode", "peft_version", "runtime_config", "lora_dropout", "eva_config"),
    # PEFT itself corrects the first from the layer's type. The others belong to features that have their own key.
    *("fan_in_fan_out", "megatron_core", "qalora_group_size"),
}
_FEATURES = {
    "layer_replication": "repeats layers of its base",
    "target_parameters": "adapts stacked experts",
}
# The other ways to initialise change the base's weights too, and the adapter is then wrong on the published base.
_KEEP_THE_BASE = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")

Alpha = Annotated[float, Field(allow_inf_nan=False)]


class AdapterConfig(BaseModel, frozen=True, extra="allow"):
    """With PEFT's defaults."""

    peft_type: str
    task_type: str | None = None
    base_model_name_or_path: str | None = None
    revision: str | None = None
    r: PositiveInt = 8
    lora_alpha: Alpha = 8
    use_rslora: bool = False
    rank_pattern: dict[str, PositiveInt] = {}
    alpha_pattern: dict[str, Alpha] = {}
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str = []
    layers_to_transform: list[int] | int = []
    layers_pattern: list[str] | str = []
    bias: str = "none"  # the biases that it names are saved whole, and are found among the tensors
    use_dora: bool = False
    lora_bias: bool = False
    modules_to_save: list[str] = []
    trainable_token_indices: list[NonNegativeInt] | dict[str, list[NonNegativeInt]] = []
    ensure_weight_tying: bool = False
    init_lora_weights: bool | str = True

    @classmethod
    def read(cls, document: Mapping[str, Any]) -> "AdapterConfig":
        try:
            return cls.model_validate({key: value for key, value in document.items() if value is not None})
        except ValidationError as error:
            raise InputError(f"{CONFIG_FILE} is not PEFT's ({explain(error)}). Save the adapter again.") from None

    def problems(self) -> Iterator[str]:
        if self.peft_type != "LORA":
            yield f"The adapter's `peft_type` is {brief(self.peft_type)}, and only LORA is served. {MERGE}"
            return
        if self.task_type not in (None, "CAUSAL_LM"):
            yield f"The adapter's `task_type` is {brief(self.task_type)}. Submit one that was trained as CAUSAL_LM."
        if str(self.init_lora_weights).lower() not in _KEEP_THE_BASE:
            yield (
                f"The adapter was trained on a base that {brief(self.init_lora_weights)} (`init_lora_weights`) had "
                f"changed. Convert it with PEFT's path_initial_model_for_weight_conversion, or: {MERGE}"
            )
        for key, value in (self.model_extra or {}).items():
            if value and key in _FEATURES:
                yield f"The adapter {_FEATURES[key]} (`{key}`), which the platform cannot merge. {MERGE}"
            elif value and key == "alora_invocation_tokens":
                yield f"The adapter is active only after certain tokens (`{key}`). Train it as plain LoRA."
            elif value and key not in _WITHOUT_EFFECT:
                yield f"The adapter sets {brief(key)}, which would not be honoured. {MERGE}"

    def rank(self, module: str) -> int:
        return next((rank for key, rank in self.rank_pattern.items() if self._has_ending(key, module)), self.r)

    def scale(self, module: str) -> float:
        alphas = (alpha for key, alpha in self.alpha_pattern.items() if self._has_ending(key, module))
        rank = self.rank(module)
        return next(alphas, self.lora_alpha) / (math.sqrt(rank) if self.use_rslora else rank)

    def targets(self, module: str) -> bool | None:
        """Whether PEFT would adapt this module. None if the config leaves that to PEFT's defaults."""
        if self.target_modules in (None, "all-linear"):
            return None
        if self._names(self.exclude_modules, module) or not self._names(self.target_modules, module):
            return False
        if isinstance(self.target_modules, str) or module in self.target_modules:
            return True
        blocks = [self.layers_to_transform] if isinstance(self.layers_to_transform, int) else self.layers_to_transform
        return not blocks or next((int(part) for part in module.split(".") if part.isdecimal()), None) in blocks

    def saves(self, tensor: str) -> bool:
        """Whether it lies in one of `modules_to_save`."""
        return any(f".{name}." in f".{tensor}" for name in self.modules_to_save)

    def trained_tokens(self, module: str) -> list[int]:
        if isinstance(tokens := self.trainable_token_indices, list):
            return tokens
        return next((tokens[name] for name in tokens if module.endswith(name)), [])

    def _names(self, modules: list[str] | str, module: str) -> bool:
        if isinstance(modules, str):
            return self._matches(modules, module)
        return f".{module}".endswith(tuple(f".{name}" for name in modules))

    def _has_ending(self, pattern: str, module: str) -> bool:
        return self._matches(rf"(.*\.)?({pattern})", module)

    def _matches(self, pattern: str, module: str) -> bool:
        try:
            if pattern not in self._compiled:
                self._compiled[pattern] = regex.compile(pattern)
            seconds = max(0, self._deadline - time.monotonic())
            return self._compiled[pattern].fullmatch(module, timeout=seconds) is not None
        except (regex.error, RecursionError) as error:
            raise InputError(f"{CONFIG_FILE} has a pattern that is not valid ({error}). Correct it.") from None
        except TimeoutError:
            raise InputError(f"The patterns in {CONFIG_FILE} take too long to match. List the modules.") from None

    @cached_property
    def _compiled(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _deadline(self) -> float:
        return time.monotonic() + _MATCH_SECONDS
