"""Run after upgrading transformers: `python -m tests.admission.list_architectures`."""

import json

from transformers.models.auto import modeling_auto

from tiltyard.admission.architectures import LIST


def installed():
    return {
        "causal": dict(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
        "classifier": dict(modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES),
    }


if __name__ == "__main__":
    LIST.write_text(json.dumps(installed(), indent=1, sort_keys=True) + "\n")
