"""`make bench`: Tiltyard's server beside its peers. With `--vllm PROGRAM`, on a GPU, beside a bare `vllm serve`."""

import argparse
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from tests.benchmarks import quantize_step
from tests.benchmarks.serving import contenders, probes
from tests.benchmarks.serving.workload import fresh_ids, over_http, seconds_per_request
from tiltyard.admission.check import check_model
from tiltyard.artifacts.folder import FolderStore
from tiltyard.server.hardware import describe_hardware
from tiltyard.server.loading import load_config
from tiltyard.server.spec import ServerSpec

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def row(name, alone, together):
    print(f"{name:<34}{alone:>10.2f}{together:>10.2f}", flush=True)


def measure(name, generate, rounds=(3, 1)):
    row(name, seconds_per_request(generate, 1, rounds[0]), seconds_per_request(generate, 4, rounds[1]))


def main(scratch, vllm):
    facts, store = check_model(REPO, None, context_tokens=1088).facts, FolderStore(scratch / "store")
    quantize_step.run(store, facts.source, "w8a16")
    artifact = store.local_folder("w8a16")
    source = Path(hf_hub_download(REPO, "config.json", revision=facts.source.revision)).parent
    engine = {"engine": "vllm", "vllm_command": [vllm]} if vllm else {}
    spec = ServerSpec(name="bench", store=store.url, artifact="w8a16", **engine)
    hardware = describe_hardware(spec.engine, set())
    print(f"{REPO} at 8 bits, 1024 tokens in, 8 x 64 out, on {hardware.cores} cores of {hardware.processor}")
    print(f"{'Seconds a request, at concurrency':<34}{1:>10}{4:>10}")

    with contenders.tiltyard(spec, scratch) as client:
        generate = over_http(client, spec.name)
        generate([fresh_ids()])
        measure("Tiltyard, over HTTP", generate, (3, 2))
        notes = [probes.follow_up(client), probes.overhead(client)]
        if not vllm:
            notes += [
                probes.overload(client, spec.tuning.queue + spec.tuning.batch_requests),
                probes.peak_memory(client),
            ]
    if vllm:
        with contenders.bare_vllm(spec, artifact) as generate:
            generate([fresh_ids()])
            measure("bare vllm serve", generate, (3, 2))
    else:
        with contenders.openvino(source) as generate:
            measure("OpenVINO GenAI", generate)
        with contenders.stock(source) as generate:
            measure("stock generate", generate, (1, 1))
        (alone, machine), (together, _) = (probes.floor(facts, load_config(artifact), level) for level in (1, 4))
        row(f"floor at {machine}", alone, together)
        notes.append(probes.divergence(artifact))
    print(*notes, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", metavar="PROGRAM")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().vllm)
