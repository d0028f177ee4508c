"""How much memory the server uses now, to set beside what placement predicted."""

from contextlib import suppress

import psutil
import torch

from tiltyard.server.engine import InferenceEngine
from tiltyard.server.engines.vllm.engine import VllmEngine
from tiltyard.submission.scores.measurements import MemoryUse

_MB = 1_000_000


def memory_use(engine: InferenceEngine) -> MemoryUse:
    host = 0
    for process in (server := psutil.Process(), *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            info = process.memory_full_info()
            host += getattr(info, "pss", info.rss)  # which counts shared libraries once, and only Linux has
    if not engine.hardware.gpu_counts:
        return MemoryUse(host_mb=host // _MB)
    free, total = torch.cuda.mem_get_info(0)  # the fullest, as the reward model is there too
    spare = engine.spare_cache_bytes() if isinstance(engine, VllmEngine) else 0
    return MemoryUse(host_mb=host // _MB, gpu_mb=(total - free - spare) // _MB)
