"""Each quantized scheme on vLLM. Our server runs in vLLM's environment here, on the versions of the server's image."""

import json
import logging
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.quantizer.building import admit
from tests.support import tiny_models
from tests.support.chat_templates import THINKING_SCRIPT, THINKING_TEMPLATE
from tests.vllm.running.agreement import compare_choices
from tiltyard.admission.check import check_model, check_reward
from tiltyard.artifacts.folder import FolderStore
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.modeling.classifier import Classifier
from tiltyard.quantizer.build import work
from tiltyard.quantizer.spec import Build, QuantizeSpec
from tiltyard.runtime.deploy import await_completion
from tiltyard.runtime.local_servers import LocalServers
from tiltyard.runtime.vllm_kernels import local_device, missing_kernel
from tiltyard.server.spec import ServerSpec


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = FolderStore(tmp_path_factory.mktemp("store"))
    reward = check_reward(str(tiny_models.chat_reward(tmp_path_factory.mktemp("reward")))).facts.source
    work(QuantizeSpec(builds=[Build(source=reward, scheme="none", artifact="reward", is_causal=False)]), store)
    return store


@pytest.fixture
def serving(vllm, model, store, tmp_path, monkeypatch):
    @contextmanager
    def serve(scheme, model=model, **fields):
        work(QuantizeSpec(builds=[Build(source=admit(model), scheme=scheme, artifact=scheme)]), store)
        spec = ServerSpec(name="m", store=store.url, artifact=scheme, engine="vllm", vllm_command=[vllm], **fields)
        servers = LocalServers(tmp_path)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(sys, "executable", str(Path(vllm).with_name("python")))
                patch.setenv("PYTHONPATH", str(Path(__file__).parents[3] / "include"))
                endpoint = servers.start("server", spec, None)
            await_completion(servers, "server", "m", 900)
            with httpx.Client(base_url=endpoint, timeout=300, trust_env=False) as client:
                yield client
        finally:
            servers.remove("server")

    return serve


def obstacle(model, scheme):
    return missing_kernel(scheme, check_model(str(model), None, context_tokens=64).facts, local_device(), 0)


# GPTQ writes the format of w4a16, so it stands for both.
@pytest.mark.parametrize(("scheme", "least_same", "most_gap"), [("fp8", 0.7, 0.6), ("w4a16_gptq", 0.85, 0.15)])
def test_a_scheme_chooses_as_our_engine_does(serving, model, store, scheme, least_same, most_gap):
    if reason := obstacle(model, scheme):
        pytest.skip(reason)
    with serving(scheme) as client:
        same, worst_gap = compare_choices(client, store.local_folder(scheme))
    assert same >= least_same and worst_gap < most_gap


def test_w8a8_chooses_as_our_engine_does_and_a_reward_model_picks_the_best_of_its_candidates(serving, store):
    with serving(
        "w8a8", reward_artifact="reward", reward_chat_template=True, generation_params={"best_of": 8}
    ) as client:
        same, worst_gap = compare_choices(client, store.local_folder("w8a8"))
        body = {"messages": [{"role": "user", "content": "Hello there"}], "seed": 3, "max_tokens": 12}
        ranked, best = (client.post("/v1/chat/completions", json=body | {"n": n}).json()["choices"] for n in (8, 1))
    assert same >= 0.7 and worst_gap < 0.6

    replies = [choice["message"]["content"] for choice in ranked]
    opening = "<|im_start|>user\nHello there<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    scores = Classifier(store.local_folder("reward")).score(
        [f"{opening}{text.strip()}<|im_end|>\n" for text in replies]
    )
    assert len(set(replies)) == 8 and scores == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
    assert [choice["message"]["content"] for choice in best] == replies[:1]


def test_a_stop_word_among_a_models_thoughts_does_not_end_its_reply(serving, tmp_path):
    shape = {"hidden_size": 128, "head_dim": 32}
    thinker = tiny_models.scripted(tmp_path / "thinker", THINKING_SCRIPT, template=THINKING_TEMPLATE, **shape)
    body = {"messages": [{"role": "user", "content": "Hello"}], "stop": "STOP"}
    spec = {"formatter": {"chat_template_enabled": True}, "generation_params": {"stopping_words": []}}
    with serving("none", thinker, **spec) as client:
        choices = client.post("/v1/chat/completions", json=body | {"n": 2}).json()["choices"]
        events = client.post("/v1/chat/completions", json=body | {"stream": True}).text.split("\n\n")
        limited = client.post("/chat?answer_tokens=2", json={"messages": body["messages"]}).json()
    deltas = [json.loads(event[6:])["choices"][0]["delta"] for event in events if event.startswith("data: {")]
    expected = {"role": "assistant", "content": "One two ", "reasoning_content": "Hmm, STOP so."}
    streamed = {name: "".join(delta.get(name, "") for delta in deltas) for name in expected}
    assert [*(choice["message"] for choice in choices), streamed] == [expected] * 3
    assert limited["model_output"] == "One two"


def test_a_scheme_with_no_kernel_fails_for_good_with_vllms_reasons_and_its_log(serving, model, caplog):
    assert obstacle(model, "w8a16"), "admission would have refused it"
    caplog.set_level(logging.INFO)
    reasons = r"Failed to find a kernel .* Reasons: .*; CPUWNA16LinearKernel cannot implement due to: Quant type"
    with pytest.raises(TiltyardError, match=reasons) as raised, serving("w8a16"):
        pass
    assert not isinstance(raised.value, TransientError)
    assert "The end of the server's log:" in caplog.messages and "Engine core initialization failed" in caplog.text
