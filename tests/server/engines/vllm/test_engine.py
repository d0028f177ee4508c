import asyncio
import json
import os
import shutil
import signal
from queue import Queue

import pytest
import torch

from tests.support import tiny_models
from tests.support.waiting import until
from tiltyard.admission.check import check_model
from tiltyard.errors import InputError, TiltyardError
from tiltyard.modeling.classifier import Classifier
from tiltyard.server import ending, watchdog
from tiltyard.server.engine import Candidate, Sampling
from tiltyard.server.engines.vllm import engine, process
from tiltyard.server.engines.vllm.engine import VllmEngine
from tiltyard.server.engines.vllm.launch import Launch

GIB = 2**30


@pytest.fixture(autouse=True)
def deaths(monkeypatch):
    """What would have ended the server's process."""
    reported, cleanups = Queue(), []
    monkeypatch.setattr(ending, "fail", reported.put)
    monkeypatch.setattr(ending, "before_exit", cleanups.append)
    monkeypatch.setattr(engine, "TRIAL_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.01)
    yield reported
    for cleanup in cleanups:
        cleanup()


@pytest.fixture
def start(make_spec, stand_in, tiny_model, vocabulary, deaths):
    def started(folder=tiny_model, **fields):
        vllm = process.VllmProcess(deaths.put)
        ending.before_exit(vllm.stop)
        return VllmEngine(make_spec(vllm_command=stand_in.command, **fields), folder, vocabulary, vllm)

    return started


@pytest.fixture
def serve_vllm(serve, stand_in):
    return lambda **fields: serve(engine="vllm", vllm_command=stand_in.command, **fields)


@pytest.fixture
def gpus(monkeypatch):
    """CUDA's answers for cards of 80 GiB, given the GiB that are free on each."""

    def show(*free):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free[gpu.index] * GIB, 80 * GIB))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: "A100")

    return show


def test_special_stop_words_and_end_tokens_are_sent_as_ids(start, stand_in, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [3, 9999], "temperature": 0.1}))
    vllm = start(folder)
    stand_in.behave(ids=[40, 4])
    assert asyncio.run(vllm.generate([5], Sampling(max_tokens=2, stop=("<|im_end|>",)))) == [
        Candidate("D", [40, 4], -1.5, "stop")
    ]
    assert (stand_in.read("body")["stop_token_ids"], stand_in.read("body")["temperature"]) == ([1, 3, 4], 1)
    asyncio.run(vllm.generate([5], Sampling(max_tokens=2, ignore_eos=True)))
    assert stand_in.read("body")["stop_token_ids"] == []


def test_the_context_is_the_models_at_most_and_an_operator_may_change_it(start):
    assert start(generation_params={"max_input_tokens": 4096}).context_length == 2048
    assert start(vllm_arguments=["--max-model-len", "1500"]).context_length == 1500


def test_a_temperature_that_vllm_refuses_is_bad_input(serve_vllm):
    with pytest.raises(InputError, match="no temperature above 2"):
        serve_vllm(generation_params={"temperature": 2.5})
    client = serve_vllm()
    assert client.post("/v1/completions", json={"prompt": "a", "temperature": 2}).status_code == 200
    refused = client.post("/v1/completions", json={"prompt": "a", "temperature": 2.5})
    assert (refused.status_code, refused.json()["error"]) == (422, "temperature 2.5 is above this engine's limit of 2")


def test_a_vllm_that_listens_but_completes_nothing_never_starts(start, stand_in):
    stand_in.behave(fault="fail")
    with pytest.raises(TiltyardError, match="completes nothing: vLLM answered 500: no kernel image"):
        start()


@pytest.mark.parametrize(("fault", "cause"), [("fail", "no kernel image"), ("hang", "no answer in 0.2 s")])
def test_a_vllm_that_stops_completing_is_stopped(start, stand_in, deaths, monkeypatch, fault, cause):
    vllm = start()
    if fault == "hang":
        monkeypatch.setattr(engine, "ANSWER_SECONDS", 0.2)
        monkeypatch.setattr(engine, "TRIAL_SECONDS", 0.2)
    stand_in.behave(fault=fault)
    with pytest.raises(TiltyardError, match=cause):
        asyncio.run(vllm.generate([5], Sampling(max_tokens=1)))
    assert cause in str(deaths.get(timeout=30))
    until(lambda: not stand_in.survivors(), 5)


@pytest.mark.parametrize("stopped", [0, 1], ids=["its server", "a worker"])
def test_a_vllm_with_a_stopped_process_ends_the_server_even_without_traffic(
    start, stand_in, deaths, monkeypatch, stopped
):
    monkeypatch.setattr(watchdog, "LOOK_SECONDS", 0.001)
    vllm = start()
    assert vllm.pulse()[1:] == (False, False)
    os.kill(stand_in.read("launch")["pids"][stopped], signal.SIGSTOP)
    asyncio.run(asyncio.wait_for(watchdog.Watchdog(vllm).watch(), 60))
    assert str(deaths.get_nowait()) == "the vllm engine is stuck: it has not run for 20 s"


def test_a_vllm_that_runs_without_a_token_ends_the_server_though_each_client_leaves(
    start, stand_in, deaths, monkeypatch
):
    monkeypatch.setattr(watchdog, "LOOK_SECONDS", 0.001)
    monkeypatch.setattr(watchdog, "_NO_TOKEN_ON_A_CPU", (10, 40))
    vllm = start()
    steps = vllm.pulse().steps
    asyncio.run(vllm.generate([5], Sampling(max_tokens=1)))
    assert vllm.pulse().steps > steps
    stand_in.behave(fault="hang")

    async def give_up_again_and_again():
        watching = asyncio.create_task(watchdog.Watchdog(vllm).watch())
        while not watching.done():
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(vllm.generate([5], Sampling(max_tokens=1)), 0.03)
            await asyncio.sleep(0.03)

    asyncio.run(asyncio.wait_for(give_up_again_and_again(), 60))
    assert str(deaths.get_nowait()) == "the vllm engine is stuck: it gave no token in 40 s"


def test_requests_that_fail_alone_do_not_stop_vllm(serve_vllm, stand_in, deaths):
    client = serve_vllm()
    stand_in.behave(fault="fail with a seed")
    for _ in range(engine.TRIALS + 1):
        failed = client.post("/v1/completions", json={"prompt": "a", "seed": 1})
        assert failed.status_code == 500 and "no kernel image" in failed.json()["error"]
    assert client.get("/ready").status_code == 200
    assert deaths.empty()


def test_reserved_gpus_give_what_is_free_on_the_fullest(start, stand_in, gpus):
    gpus(62, 79, 5)
    assert start(gpus=2).hardware.gpu_counts == {"A100": 2}
    assert {"--tensor-parallel-size=2", "--gpu-memory-utilization=0.75"} <= set(stand_in.read("launch")["arguments"])
    gpus(80)
    start(gpus=1)
    assert "--gpu-memory-utilization=0.92" in stand_in.read("launch")["arguments"]


def test_an_unreserved_gpu_is_left_mostly_free_by_a_small_model(start, stand_in, gpus):
    gpus(79, 79)
    assert start().hardware.gpu_counts == {"A100": 1}
    assert "--gpu-memory-utilization=0.037" in stand_in.read("launch")["arguments"]


def test_a_hybrid_runs_as_many_sequences_as_its_cache_has_states_for(start, stand_in, gpus, tmp_path):
    folder = tiny_models.hybrid(tmp_path / "hybrid", linear_key_head_dim=512, linear_value_head_dim=512)
    planned = check_model(str(folder), None, context_tokens=64).facts.cache.bytes_per_sequence
    assert planned == pytest.approx(2 * 4 * 4 * 512 * 512, rel=0.01)  # layers, bytes, heads and a state's sides
    gpus(6)  # less 2 of headroom and 3 of working memory
    vllm = start(folder, gpus=1, generation_params={"best_of": 8})
    sequences = (GIB - (folder / "model.safetensors").stat().st_size) // planned
    assert f"--max-num-seqs={sequences}" in stand_in.read("launch")["arguments"] and vllm.concurrency == 15


def test_missing_or_full_gpus_are_named(start, gpus):
    gpus(1.5)
    with pytest.raises(TiltyardError, match=r"2 GPU\(s\) reserved, but CUDA shows 1"):
        start(gpus=2)
    with pytest.raises(TiltyardError, match=r"GPU 0 has 1\.5 of 80\.0 GiB free"):
        start(gpus=1)


def test_the_reward_takes_its_memory_before_vllm_is_sized(serve_vllm, stand_in, gpus, monkeypatch):
    monkeypatch.setattr(Classifier, "reserve", lambda self, texts, tokens: gpus(42))
    serve_vllm(reward_artifact="reward", gpus=1)
    assert "--gpu-memory-utilization=0.5" in stand_in.read("launch")["arguments"]


def test_vllm_gets_its_own_tools_and_no_credentials(make_spec, tmp_path):
    launch = Launch(make_spec(vllm_command=["/opt/vllm/bin/vllm"]), tmp_path, 1, 100, None)
    inherited = {
        "AWS_SECRET_ACCESS_KEY": "x",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-key=x",
        "VLLM_PORT": "tcp://vllm:80",
        "CUDA_VISIBLE_DEVICES": "3",
        "PATH": "/bin",
    }
    environment = launch.environment(inherited | {"VLLM_NO_USAGE_STATS": "0"})
    assert {name: environment.get(name) for name in inherited} == {
        "AWS_SECRET_ACCESS_KEY": None,
        "OTEL_EXPORTER_OTLP_HEADERS": None,
        "VLLM_PORT": None,
        "CUDA_VISIBLE_DEVICES": "3",
        "PATH": "/opt/vllm/bin:/bin",
    }
    assert environment["VLLM_NO_USAGE_STATS"] == "1"
