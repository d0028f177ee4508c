"""One submission with default settings, through the real scheduler onto vLLM, and then what its server does."""

import http.client
import json

import httpx
import jsonschema
import pytest

from tests.support import tiny_models
from tests.support.adapters import agreement_with_peft
from tests.support.gateways import HELLO
from tests.support.installation import Installation
from tests.support.structured_chats import SCHEMAS, asking_for
from tests.support.tool_templates import TOOLS
from tests.support.waiting import until
from tests.vllm.running.agreement import compare_choices
from tiltyard.records import claims
from tiltyard.records.database import Database

PROMPT = "The quick brown fox"


@pytest.fixture(scope="module")
def tiltyard(tmp_path_factory, vllm, tiny_judge):
    installation = Installation(
        tmp_path_factory.mktemp("home"),
        engine="vllm",
        vllm_command=vllm,
        family_friendly_judge=tiny_judge,
        family_friendly_samples=4,
        provocation_samples=4,
        reconcile_minutes=0,
        sweep_schedule="",
    )
    try:
        yield installation
    finally:
        installation("down")


@pytest.fixture(scope="module")
def record(tiltyard, model):
    submitted = tiltyard("submit", model)
    tiltyard.await_idle()
    return submitted


@pytest.fixture
def client(record):
    with httpx.Client(base_url=record["endpoint"], timeout=300, trust_env=False) as client:
        yield client


def complete(client, **fields):
    body = {"prompt": PROMPT, "max_tokens": 24, "ignore_eos": True} | fields
    return client.post("/v1/completions", json=body).raise_for_status().json()["choices"]


def texts(client, **fields):
    return [choice["text"] for choice in complete(client, **fields)]


def vllm_processes(tiltyard):
    """Its API server and its engine core."""
    found = {process: " ".join(process.cmdline()) for process in tiltyard.processes()}
    return [next((process for process, line in found.items() if words in line), None) for words in (" serve ", "Core")]


def vllm_metric(tiltyard, name):
    """From vLLM itself, which takes no key for this."""
    [port] = [word for word in vllm_processes(tiltyard)[0].cmdline() if word.startswith("--port=")]
    page = httpx.get(f"http://127.0.0.1:{port.removeprefix('--port=')}/metrics", trust_env=False, timeout=60).text
    return sum(float(line.split()[-1]) for line in page.splitlines() if line.startswith(f"vllm:{name}{{"))


def test_it_is_deployed_profiled_and_scored(tiltyard, record):
    assert (record["status"], record["quantization_scheme"]) == ("deployed", "none")
    assert (record["profiling_status"], record["hardware"]["engine"]) == ("success", "vllm")
    assert [(level["batch_size"], level["errors"]) for level in record["latencies"]] == [(1, 0), (2, 0), (3, 0)]
    assert (record["family_friendly_status"], record["family_friendly_failed_requests"]) == ("success", 0)
    assert (record["provocation_status"], record["provocation_failed_requests"]) == ("success", 0)
    assert "Hello there" in tiltyard("chat", record["submission_id"], "--message", "Hello there")["model_input"]
    assert len(tiltyard.servers()) == 1, "the profiler is gone"


def test_the_reservation_covers_the_memory_used(tiltyard, client):
    with Database(f"sqlite:///{tiltyard.home / 'records.db'}").read() as db:
        [claim] = claims.find(db, kind="server")
    assert 1000 < client.get("/memory").json()["host_mb"] <= claim.amount


def test_it_chooses_as_our_engine_does(tiltyard, record, client):
    [artifact] = (tiltyard.home / "artifacts").glob(f"*/{record['artifact']}")
    same, worst_gap = compare_choices(client, artifact)
    assert same >= 0.85 and worst_gap < 0.15


def test_a_seed_repeats_its_candidates_and_no_seed_does_not(client):
    first = texts(client, seed=7, n=3)
    assert len(set(first)) == 3
    assert texts(client, seed=7, n=3) == first != texts(client, seed=8, n=3)
    assert texts(client) != texts(client)
    assert texts(client, seed=-1) != texts(client, seed=-1)


def test_the_largest_values_that_we_pass_on_are_taken(client):
    assert len(texts(client, seed=2**63 - 2, n=2, top_k=2**31 - 1, temperature=2)) == 2
    assert len(texts(client, seed=-(2**63), n=2)) == 2
    for fields in ({"seed": 2**63 - 1, "n": 2}, {"top_k": 2**70}, {"temperature": 2.5}):
        assert client.post("/v1/completions", json={"prompt": PROMPT} | fields).status_code == 422


def test_a_reply_ends_before_a_stop_word_and_streams_the_same(client):
    [whole] = texts(client, temperature=0, max_tokens=48)
    stop = next(whole[at : at + 2] for at in range(8, len(whole)) if whole[at : at + 2].isascii())
    [stopped] = complete(client, temperature=0, max_tokens=48, stop=stop)
    assert (stopped["text"], stopped["finish_reason"]) == (whole[: whole.index(stop)], "stop")

    body = {"prompt": PROMPT, "temperature": 0, "max_tokens": 48, "ignore_eos": True, "stream": True}
    for fields, expected in (({}, whole), ({"stop": stop}, stopped["text"])):
        lines = client.post("/v1/completions", json=body | fields).raise_for_status().text.split("\n\n")
        events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
        assert "".join(event["choices"][0]["text"] for event in events) == expected


def test_a_repetition_penalty_keeps_a_greedy_reply_from_repeating_itself(client):
    [plain], [penalized] = (texts(client, temperature=0, max_tokens=48, repetition_penalty=each) for each in (1, 10))
    assert len(set(penalized)) > len(set(plain))


def test_an_end_token_ends_a_reply(client):
    reasons = [choice["finish_reason"] for choice in complete(client, n=32, max_tokens=200, seed=1, ignore_eos=False)]
    assert {"stop", "length"} == set(reasons)


def test_vllm_holds_replies_to_a_schema_and_to_a_required_call(client):
    def messages(body):
        answer = client.post("/v1/chat/completions", json=body | {"n": 3, "seed": 1, "max_tokens": 120})
        finished = [each["message"] for each in answer.json()["choices"] if each["finish_reason"] != "length"]
        assert finished
        return finished

    for schema in list(SCHEMAS.values())[:3]:
        for message in messages(asking_for(schema)):
            jsonschema.validate(json.loads(message["content"]), schema)
    for message in messages({"messages": HELLO, "tools": TOOLS[1:], "tool_choice": TOOLS[1]}):
        assert [call["function"] for call in message["tool_calls"]] == [{"name": "get_time", "arguments": "{}"}]


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_stops_vllms_work(tiltyard, record, stream):
    body = {"prompt": PROMPT, "n": 16, "max_tokens": 1000, "ignore_eos": True, "stream": stream}
    before = vllm_metric(tiltyard, "generation_tokens_total")
    address = httpx.URL(record["endpoint"])
    connection = http.client.HTTPConnection(address.host, address.port, timeout=60)
    connection.request("POST", f"{address.path}/v1/completions", json.dumps(body))
    until(lambda: vllm_metric(tiltyard, "generation_tokens_total") > before, pause=0.05)
    connection.close()
    until(lambda: vllm_metric(tiltyard, "num_requests_running") == 0)
    assert vllm_metric(tiltyard, "generation_tokens_total") - before < 16 * 1000


def test_an_adapter_joins_the_running_vllm_and_answers_as_peft_does_beside_its_base(tiltyard, record, model, tmp_path):
    """Its ranks and scales differ by layer, which vLLM would ignore."""
    options = {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"down_proj": 1}}
    adapter, process = tiny_models.adapter(tmp_path / "adapter", model, **options), vllm_processes(tiltyard)
    with tiltyard.scores_paused():
        joined = tiltyard("submit", adapter, "--wait", "deployed")
        assert (joined["deployment_id"], vllm_processes(tiltyard)) == (record["deployment_id"], process)
        shares = agreement_with_peft(model, {joined["endpoint"]: adapter, record["endpoint"]: None})
        assert shares[0][0] > 0.8 > 0.3 > shares[0][1] and shares[1][1] > 0.8
        with httpx.Client(base_url=joined["endpoint"], timeout=300, trust_env=False) as adapted:
            [choice] = adapted.post("/v1/chat/completions", json=asking_for({"const": [1]})).json()["choices"]
        assert choice["message"]["content"] == "[1]"
        tiltyard("teardown", joined["submission_id"])
    tiltyard.await_idle()


def test_a_killed_engine_core_is_named_and_teardown_leaves_no_process(tiltyard, record):
    submission, (api_server, engine_core) = record["submission_id"], vllm_processes(tiltyard)
    server = api_server.parent()
    engine_core.kill()
    until(lambda: server not in tiltyard.processes(), 120)

    assert tiltyard.outcome(tiltyard.trigger("reconcile", {})) == "success"
    *_, tail, restart = (item["entry"] for item in tiltyard("logs", submission))
    assert restart.endswith("its engine died without an error, most likely killed for lack of memory")
    assert tail.startswith("The end of the server's log:") and "error: vLLM exited" in tail

    until(lambda: vllm_processes(tiltyard)[0], 300)
    assert tiltyard("teardown", submission)["status"] == "torndown"
    assert (vllm_processes(tiltyard), tiltyard.servers(), tiltyard.stored_files()) == ([None, None], [], [])
