"""Time and memory of the quantize step, fidelity check included. Run: python -m benchmarks.quantizer_scale"""

import tempfile
from pathlib import Path

import torch

from benchmarks import quantize_step
from tests.support import tiny_models
from tiltyard.admission.check import check_model
from tiltyard.artifacts.folder import FolderStore

# Llama blocks of 90 MB in bfloat16, and a tied embedding of 131 MB.
SHAPE = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32, "head_dim": 64, "vocab_size": 32000}


def main():
    for layers, shard_size in ((3, "200MB"), (44, "200MB"), (44, "50GB")):
        with tempfile.TemporaryDirectory() as scratch:
            folder = tiny_models.causal(
                Path(scratch, "model"),
                max_shard_size=shard_size,
                num_hidden_layers=layers,
                tie_word_embeddings=True,
                dtype=torch.bfloat16,
                **SHAPE,
            )
            source = check_model(str(folder), None, context_tokens=512).facts.source
            done = quantize_step.run(FolderStore(Path(scratch, "store")), source, "w8a16")
        size = f"{source.weight_bytes / 1e9:.2f} GB in {len(source.weight_files)} file(s)"
        print(f"{size}: {done.seconds:.0f} s, peak memory {done.peak_bytes / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
