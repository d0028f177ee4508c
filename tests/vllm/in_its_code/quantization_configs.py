"""Prints the `quantization_config` that we write for each scheme and group. It needs the project's packages."""

import json

from tiltyard.admission.projections import GROUP_SIZES
from tiltyard.quantizer.layer_plan import LayerPlan
from tiltyard.quantizer.rounding import PRESETS, Rounder

if __name__ == "__main__":
    configs = {
        f"{scheme} {group}": Rounder(LayerPlan(scheme, ignore=["lm_head"], group_size=group)).quantization_config()
        for scheme in PRESETS
        for group in (None, *(GROUP_SIZES if scheme.startswith("w4") else ()))
    }
    print(json.dumps(configs))
