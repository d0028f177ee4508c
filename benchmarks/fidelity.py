"""What each scheme does to a real model. Run: python -m benchmarks.fidelity [REPO [SCHEME...]]"""

import sys
import tempfile
from pathlib import Path

from benchmarks import quantize_step
from tiltyard.admission.check import check_model
from tiltyard.artifacts.folder import FolderStore
from tiltyard.quantizer.choice import fidelity_of


def main(repo="HuggingFaceTB/SmolLM2-135M-Instruct", *schemes):
    source = check_model(repo, None, context_tokens=512).facts.source
    with tempfile.TemporaryDirectory() as folder:
        for scheme in schemes or ("w8a16", "fp8", "w8a8", "w4a16", "w4a16_gptq"):
            done = quantize_step.run(FolderStore(Path(folder)), source, scheme)
            print(f"{scheme}: {done.manifest.size / 1e6:.1f} MB, {done.seconds:.0f} s, {fidelity_of(done.manifest)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
