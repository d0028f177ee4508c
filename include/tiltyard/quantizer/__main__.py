"""python -m tiltyard.quantizer STORE PREFIX"""

import os
import signal
import sys

from tiltyard.artifacts.step_protocol import step_main
from tiltyard.modeling.heap import lasting_objects

# The libraries read these as they are imported.
os.environ.update(
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LLM_COMPRESSOR_LOG_LEVEL="ERROR",
    TQDM_DISABLE="1",
)

with lasting_objects():
    from tiltyard.quantizer.build import work
    from tiltyard.quantizer.spec import QuantizeSpec

if __name__ == "__main__":
    # Unwind when stopped, so that the partial artifact and the scratch folder are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    step_main(QuantizeSpec, work)
