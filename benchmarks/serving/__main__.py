"""`make bench`: Tiltyard's server beside OpenVINO GenAI. With `--vllm PROGRAM`, beside a bare `vllm serve`.

Each request has 1,024 fresh tokens in, and is sampled from the top 40. A figure is a round's seconds divided by its
requests. KL is from the unquantized source, at 32 places in model-written chats. Tiltyard's prefill multiplies each
input as two bytes, which keeps it close to the source and doubles its integer work.
"""

import argparse
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks import quantize_step
from benchmarks.serving import contenders, divergence, over_vllm, probes
from benchmarks.serving.workload import (
    BEST_OF_8,
    FIRST_TOKEN,
    ONE_REPLY,
    fresh_ids,
    medians,
    over_http,
    rounds_in_turn,
    spread,
)
from tiltyard.admission.check import check_model
from tiltyard.artifacts.folder import FolderStore
from tiltyard.modeling.hardware import describe_hardware
from tiltyard.modeling.loading import load_config
from tiltyard.runtime.schemes import all_fits
from tiltyard.server.spec import ServerSpec
from tiltyard.settings import Settings
from tiltyard.submission.request import parse_request

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDER_REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"
ROUNDS = {1: 7, 4: 5}  # by concurrency
WORKLOADS = (ONE_REPLY, FIRST_TOKEN, BEST_OF_8)


def row(name, *figures, kl=""):
    print(f"{name:<36}{''.join(f'{seconds:>12.2f}' for seconds in figures)}{kl:>10}".rstrip(), flush=True)


def heading(workloads, last=""):
    titles = (f"{'first' if each == FIRST_TOKEN else each} at {level}" for each in workloads for level in ROUNDS)
    print(f"{'Seconds a request, at concurrency':<36}{''.join(f'{title:>12}' for title in titles)}{last:>10}")


def prepared(repo, scratch, vllm=None):
    """Its facts, a spec for its artifact, and the artifact's folder."""
    facts, store = check_model(repo, None, context_tokens=1280).facts, FolderStore(scratch / "store")
    engine = {"engine": "vllm", "vllm_command": [vllm]} if vllm else {}
    scheme = all_fits(Settings(**engine), parse_request({"model_repo": repo}), facts, None)[0].schemes[0]
    quantize_step.run(store, facts.source, scheme)
    hardware = describe_hardware("", set())
    print(f"{repo} as {scheme}, 1024 tokens in, on {hardware.cores} cores of {probes.processor()}")
    return facts, ServerSpec(name="bench", store=store.url, artifact=scheme, **engine), store.local_folder(scheme)


def compare(repo, scratch, is_thorough):
    facts, spec, artifact = prepared(repo, scratch)
    source = Path(hf_hub_download(repo, "config.json", revision=facts.source.revision)).parent
    reference = divergence.Reference(source)
    heading(WORKLOADS, "KL")

    def report(name, seconds, predict):
        row(name, *seconds, kl=f"{abs(reference.kl(predict)):.4f}")

    with contenders.tiltyard(spec, scratch) as client, contenders.openvino(source) as (peer, peer_predict):
        engines = {"Tiltyard, over HTTP": over_http(client, spec.name), "OpenVINO GenAI": peer}
        over_http(client, spec.name)([fresh_ids()], BEST_OF_8)
        seconds = {each: rounds_in_turn(engines, each, ROUNDS) for each in WORKLOADS}
        notes = [f"{name}, {each}: rounds of {spread(seconds[each][name])} s" for each in WORKLOADS for name in engines]
        notes.append(probes.first_streamed_token(client))
        if is_thorough:
            capacity = spec.tuning.queue + spec.tuning.batch_requests
            notes += [probes.follow_up(client), probes.overhead(client), probes.overload(client, capacity)]
        notes += [probes.peak_memory(client), probes.kernels(scratch / "servers" / "bench" / "server.log")]
        for name, predict in zip(engines, (divergence.ours(artifact), peer_predict), strict=True):
            report(name, [median for each in WORKLOADS for median in medians(seconds[each][name])], predict)
    floors = [probes.floor(facts, load_config(artifact), each, level) for each in WORKLOADS for level in ROUNDS]
    row(f"floor at {floors[0][1]}", *(seconds for seconds, _ in floors))
    print(*notes, probes.divergence(artifact), sep="\n", flush=True)


def main(scratch, vllm):
    if vllm:
        spec = prepared(REPO, scratch, vllm)[1]
        heading([BEST_OF_8])
        over_vllm.compare(spec, scratch, row)
        return
    compare(REPO, scratch / "small", is_thorough=True)
    print()
    compare(WIDER_REPO, scratch / "wider", is_thorough=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", metavar="PROGRAM")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().vllm)
