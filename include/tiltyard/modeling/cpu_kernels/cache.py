"""Where the compiled kernels and the trials' timings are kept, so that only a machine's first start pays for them."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from tiltyard.modeling.hardware import CPU_INFO
from tiltyard.submission.names import digest
from tiltyard.whole_file import replacing

SOURCES = sorted(Path(__file__).parent.glob("*.[ch]"))

_folder: Path | None = None


def keep_in(folder: Path | None) -> None:
    """For this process. Without a folder, nothing is kept."""
    global _folder
    _folder = folder


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    if _folder is None:
        return make()
    path = _folder / f"{_machine()}-{name}"
    with suppress(OSError):
        return path.read_bytes()
    made = make()
    with suppress(OSError):  # a home may be read-only, or full
        _folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(made)
    return made


@cache
def _machine() -> str:
    """Virtual machines give different processors one name, so their features count too."""
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    processor = sorted({line for line in lines if line.startswith(("model", "flags", "Features"))})
    return digest(
        *processor,
        torch.__version__,
        torch.backends.cpu.get_cpu_capability(),
        *(source.read_text() for source in SOURCES),
    )
