"""`make bench`: Tiltyard's server beside its peers. With `--vllm PROGRAM`, beside a bare `vllm serve`."""

import argparse
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from tests.benchmarks import quantize_step
from tests.benchmarks.serving import contenders, divergence, over_vllm, probes
from tests.benchmarks.serving.workload import fresh_ids, medians, over_http, rounds_in_turn, seconds_per_request, spread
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
ROUNDS = {1: 7, 4: 5}  # by concurrency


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
    reference = divergence.Reference(source)

    def report(name, seconds, predict):
        row(name, *seconds, f"{abs(reference.kl(predict)):.4f}")

    def measure_once(name, generate, predict):
        report(name, [seconds_per_request(generate, level, 1) for level in ROUNDS], predict)

    with contenders.tiltyard(spec, scratch) as client, contenders.openvino(source) as (peer, peer_predict):
        ours = over_http(client, spec.name)
        ours([fresh_ids()])
        seconds = rounds_in_turn({"Tiltyard, over HTTP": ours, "OpenVINO GenAI": peer}, ROUNDS)
        notes = [f"{name}: rounds of {spread(rounds)} s" for name, rounds in seconds.items()]
        if is_thorough:
            capacity = spec.tuning.queue + spec.tuning.batch_requests
            notes += [probes.follow_up(client), probes.overhead(client), probes.overload(client, capacity)]
        notes += [probes.peak_memory(client), probes.kernels(scratch / "servers" / "bench" / "server.log")]
        for (name, rounds), predict in zip(seconds.items(), (divergence.ours(artifact), peer_predict), strict=True):
            report(name, medians(rounds), predict)
    if is_thorough:
        with contenders.stock(source) as generate:
            measure_once("stock generate", generate, reference.predict)
    (alone, machine), (together, _) = (probes.floor(facts, load_config(artifact), level) for level in ROUNDS)
    row(f"floor at {machine}", alone, together)
    if is_thorough:
        with contenders.llama_cpp(source, scratch) as peer:
            measure_once(*peer) if peer else print("llama.cpp could not be installed")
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
