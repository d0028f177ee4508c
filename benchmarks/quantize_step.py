"""Runs the quantize step as its own process, as the DAG does."""

import sys
import time
from dataclasses import dataclass
from subprocess import PIPE, Popen

from tiltyard.artifacts import checkpoint, step_protocol
from tiltyard.quantizer.spec import Build, QuantizeSpec

# The kernel's own high-water mark, which a sampler could miss. A child's rusage would count its parent's memory.
_REPORTING_PEAK = (
    "import atexit, runpy;"
    "atexit.register(lambda: print(next(line for line in open('/proc/self/status') if 'VmHWM' in line)));"
    "runpy.run_module('tiltyard.quantizer', run_name='__main__')"
)


@dataclass
class Finished:
    manifest: checkpoint.Manifest
    seconds: float
    peak_bytes: int


def start(store, source, scheme):
    step_protocol.write_spec(store, "step", QuantizeSpec(builds=[Build(source=source, scheme=scheme, artifact=scheme)]))
    return Popen([sys.executable, "-u", "-c", _REPORTING_PEAK, store.url, "step"], stdout=PIPE, text=True)


def run(store, source, scheme):
    started = time.perf_counter()
    output, _ = start(store, source, scheme).communicate(timeout=3600)
    seconds = time.perf_counter() - started
    assert step_protocol.read_outcome(store, "step").error is None
    return Finished(checkpoint.read_manifest(store, scheme), seconds, int(output.split()[-2]) * 1024)
