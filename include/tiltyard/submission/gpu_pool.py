"""A GPU node pool, as the settings describe it."""

import re
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from tiltyard.validation import Strict

# Ada, Hopper and Blackwell. Older GPUs would only store 8-bit floats, which lose more than 8-bit integers.
_FP8_MODELS = re.compile(
    r"(?<![a-z\d])(g?h(20|100|200|800)|l(4|20|40s?)|g?b[123]00|ada|blackwell|[45]0[6-9]0)(?![a-z\d])", re.I
)


class GpuPool(Strict):
    gpu_model: str
    gpu_memory_gb: PositiveFloat  # of one GPU, in GiB as nvidia-smi reports it
    gpus: PositiveInt  # all that Tiltyard may use in the pool, whether or not its nodes exist yet
    gpus_per_node: PositiveInt = 1
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    fp8: bool | None = None  # unset: judged from `gpu_model`

    @property
    def computes_in_fp8(self) -> bool:
        return bool(_FP8_MODELS.search(self.gpu_model)) if self.fp8 is None else self.fp8
