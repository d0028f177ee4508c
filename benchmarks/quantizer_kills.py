"""SIGKILL at moments spread over the quantizer's work. Run: python -m benchmarks.quantizer_kills"""

import tempfile
from pathlib import Path

from benchmarks import quantize_step
from tests.support import tiny_models
from tiltyard.admission.check import check_model
from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.folder import FolderStore


def main():
    with tempfile.TemporaryDirectory() as scratch:
        shape = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 6}
        folder = tiny_models.causal(Path(scratch, "model"), max_shard_size="20MB", **shape)
        source, store = check_model(str(folder), None, context_tokens=512).facts.source, FolderStore(Path(scratch, "s"))
        # The step prints a line as it starts, for each shard, and after the fidelity check.
        for lines in range(1, len(source.weight_files) + 3):
            with quantize_step.start(store, source, "w8a16") as step:
                last = [step.stdout.readline() for _ in range(lines)][-1].strip()
                step.kill()
            accepted = checkpoint.read_manifest(store, "w8a16") is not None
            print(f"killed after {last[11:45]!r}: {len(list(store.files('w8a16')))} files, accepted: {accepted}")
        retried = quantize_step.run(store, source, "w8a16").manifest
        checkpoint.fetch(store, "w8a16", Path(scratch))
        clean = quantize_step.run(FolderStore(Path(scratch, "clean")), source, "w8a16").manifest
        print(f"the retry's files equal those of an undisturbed run: {retried.files == clean.files}")


if __name__ == "__main__":
    main()
