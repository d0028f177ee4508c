"""The process in which a schema is tried. A short one can overflow llguidance's stack or take all memory."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from llguidance import LLMatcher, LLTokenizer

from tiltyard.modeling.worker import Document, serve

SECONDS = 1
MEMORY_BYTES = 512 * 2**20
_STACK_BYTES = 2**20  # less than an engine's threads have, so that what fits here fits there


def _fault(grammar: str) -> str:
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    if not matcher.is_error():
        matcher.compute_bitmask()
    cause = re.split(r"\n +\d+ \| |\n<state>", matcher.get_error())[0].rpartition("JSON schema: ")[2]
    return "nothing fits it" if cause.startswith("NoExtension") else " ".join(cause.split())[:300]


def try_each(grammars: Document) -> Document:
    """The faults, by the grammars' names."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # the timer has to kill, as no handler interrupts native code
    with ThreadPoolExecutor(1) as thread:
        return {"faults": dict(zip(grammars, thread.map(_fault, grammars.values()), strict=True))}


if __name__ == "__main__":
    threading.stack_size(_STACK_BYTES)
    serve(try_each, SECONDS, MEMORY_BYTES)
