"""Run after upgrading transformers: `python -m tests.admission.list_architectures`."""

import json

from transformers import CONFIG_MAPPING
from transformers.models.auto import modeling_auto

from tiltyard.admission.architectures import FAMILIES, LIST

SHAPE = [
    *("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"),
    "max_position_embeddings",
]


def installed():
    return {
        "causal": dict(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
        "classifier": dict(modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES),
        "defaults": {family: _shape_defaults(CONFIG_MAPPING[family]) for family in FAMILIES},
    }


def _shape_defaults(config_class):
    return {key: value for key in SHAPE if isinstance(value := getattr(config_class, key, None), int)}


if __name__ == "__main__":
    LIST.write_text(json.dumps(installed(), indent=1, sort_keys=True) + "\n")
