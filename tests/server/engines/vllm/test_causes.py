"""Failures that need GPUs, in lines written after vLLM's source. tests/vllm has those that a CPU can show."""

import pytest

from tiltyard.server.engines.vllm.process import find_cause

CORE = "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:1433] "
API = "(APIServer pid=6) "


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            [CORE + "KeyError: 'a'", CORE + "ValueError: No room.", API + "vllm.v1.EngineDeadError: See stack trace"],
            "ValueError: No room.",
        ),
        (["[rank1]: torch.distributed.DistError: NCCL"], "DistError: NCCL"),
        ([CORE + "AssertionError", "Exception ignored in: <a>", "AttributeError: gone"], "AssertionError"),
        (["usage: vllm [-h]", "vllm: error: unrecognized arguments: --x"], "unrecognized arguments: --x"),
        (
            [CORE + "Worker proc 1 died unexpectedly", CORE + "RuntimeError: cancelled"],
            "Worker proc 1 died unexpectedly",
        ),
        ([API + "WARNING 01-31 12:00:00 [a.py:1] ImportError: optional", CORE + '    raise ValueError("a")'], None),
    ],
)
def test_the_cause_is_the_exception_that_explains(output, cause):
    assert find_cause(line + "\n" for line in output) == cause
