"""`make bench`: Tiltyard's server beside its peers. With `--vllm PROGRAM`, beside a bare `vllm serve`."""

import argparse
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from tests.benchmarks import quantize_step
from tests.benchmarks.serving import contenders, divergence, over_vllm, probes
from tests.benchmarks.serving.workload import fresh_ids, over_http, seconds_per_request
from tiltyard.admission.check import check_model
from tiltyard.artifacts.folder import FolderStore
from tiltyard.modeling.hardware import describe_hardware
from tiltyard.modeling.loading import load_config
from tiltyard.runtime.schemes import fit
from tiltyard.server.spec import ServerSpec
from tiltyard.settings import Settings
from tiltyard.submission.request import parse_request

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDER_REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"


def row(name, alone, together, kl=""):
    print(f"{name:<34}{alone:>10.2f}{together:>10.2f}{kl:>16}".rstrip(), flush=True)


def prepared(repo, scratch, vllm=None):
    """Its facts, a spec for its artifact, and the artifact's folder."""
    facts, store = check_model(repo, None, context_tokens=1088).facts, FolderStore(scratch / "store")
    engine = {"engine": "vllm", "vllm_command": [vllm]} if vllm else {}
    scheme = fit(Settings(**engine), parse_request({"model_repo": repo}), facts, None).schemes[0]
    quantize_step.run(store, facts.source, scheme)
    hardware = describe_hardware("", set())
    print(f"{repo} as {scheme}, 1024 tokens in, 8 x 64 out, on {hardware.cores} cores of {probes.processor()}")
    print(f"{'Seconds a request, at concurrency':<34}{1:>10}{4:>10}{'' if vllm else 'KL from source':>16}")
    return facts, ServerSpec(name="bench", store=store.url, artifact=scheme, **engine), store.local_folder(scheme)


def compare(repo, scratch, is_thorough):
    facts, spec, artifact = prepared(repo, scratch)
    source = Path(hf_hub_download(repo, "config.json", revision=facts.source.revision)).parent
    reference, rounds = divergence.Reference(source), (3, 2) if is_thorough else (2, 1)

    def measure(name, generate, predict, rounds=rounds):
        seconds = [seconds_per_request(generate, level, count) for level, count in zip((1, 4), rounds, strict=True)]
        row(name, *seconds, f"{abs(reference.kl(predict)):.4f}")

    with contenders.tiltyard(spec, scratch) as client:
        over_http(client, spec.name)([fresh_ids()])
        measure("Tiltyard, over HTTP", over_http(client, spec.name), divergence.ours(artifact))
        capacity = spec.tuning.queue + spec.tuning.batch_requests
        notes = (
            [probes.follow_up(client), probes.overhead(client), probes.overload(client, capacity)]
            if is_thorough
            else []
        )
        notes += [probes.peak_memory(client), probes.kernels(scratch / "servers" / "bench" / "server.log")]
    with contenders.openvino(source) as peer:
        measure("OpenVINO GenAI", *peer)
    if is_thorough:
        with contenders.stock(source) as generate:
            measure("stock generate", generate, reference.predict, (1, 1))
    (alone, machine), (together, _) = (probes.floor(facts, load_config(artifact), level) for level in (1, 4))
    row(f"floor at {machine}", alone, together)
    if is_thorough:
        with contenders.llama_cpp(source, scratch) as peer:
            measure(*peer, (1, 1)) if peer else print("llama.cpp could not be installed")
    print(*notes, probes.divergence(artifact), sep="\n", flush=True)


def main(scratch, vllm):
    if vllm:
        over_vllm.compare(prepared(REPO, scratch, vllm)[1], scratch, row)
        return
    compare(REPO, scratch / "small", is_thorough=True)
    print()
    compare(WIDER_REPO, scratch / "wider", is_thorough=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", metavar="PROGRAM")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().vllm)
