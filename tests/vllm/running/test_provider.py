"""A team's own vLLM as a provider: the tutorial's fine-tune is compared with it, replaces it and falls back on it."""

import json
import secrets
import signal
import subprocess
import sys
import threading
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import openai
import pytest

from tests.support.adapters import SMOLLM2
from tests.support.installation import Installation
from tests.support.services import Process
from tests.support.structured_chats import asking_for
from tests.support.tool_templates import WEATHER
from tests.support.waiting import free_port, until

pytestmark = pytest.mark.slow

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
KEY = secrets.token_hex(16)
NAMED = {"type": "function", "function": {"name": "get_weather"}}
LATE = [{"role": "user", "content": "My train is late."}]


@pytest.fixture(scope="module")
def tiltyard(vllm, tmp_path_factory):
    """With default settings, but for the provider, the judge and fewer provocations."""
    home, url = tmp_path_factory.mktemp("home"), f"http://127.0.0.1:{(port := free_port())}"

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    flags = [
        "--host=127.0.0.1",
        f"--port={port}",
        f"--api-key={KEY}",
        "--served-model-name=smol",
        "--max-model-len=1024",
    ]
    settings = f'battle_judge = "{JUDGE}"\n[providers.team]\nbase_url = "{url}/v1"\napi_key_env = "TEAM_KEY"\n'
    (home / "tiltyard.toml").write_text(settings)
    installation, log = Installation(home, provocation_samples=4), tmp_path_factory.mktemp("vllm") / "log"
    installation.environment["TEAM_KEY"] = KEY
    flags += ["--enable-auto-tool-choice", "--tool-call-parser=hermes"]
    with Process([vllm, "serve", SMOLLM2, *flags], log, is_ready, signal.SIGTERM):
        try:
            yield installation
        finally:
            installation("down")


@pytest.fixture(scope="module")
def hosted(tiltyard):
    record = tiltyard("submit", "--set", "provider=team", "--set", "provider_model=smol", seconds=1400)
    tiltyard("promote", record["submission_id"])
    return record


@pytest.fixture(scope="module")
def app(tiltyard, hosted):
    return openai.OpenAI(
        base_url=tiltyard("up")["gateway_url"], api_key=tiltyard("keys", "create", "app")["key"], max_retries=0
    )


def test_it_is_checked_and_scored_without_a_server(tiltyard, hosted):
    print(tiltyard.command("show", hosted["submission_id"]).stdout)
    assert (hosted["family_friendly_status"], hosted["profiling_status"]) == ("success", "skipped")
    assert (hosted["family_friendly_failed_requests"], tiltyard.servers()) == (0, [])
    assert hosted["provider_usage"]["requests"] == 5 + hosted["family_friendly_samples"] + hosted["provocation_samples"]


def test_an_app_gets_what_vllm_offers(tiltyard, app):
    """Its context is no longer than a default reply."""
    chats = app.chat.completions
    assert json.loads(chats.create(model="production", **asking_for({"const": [1]})).choices[0].message.content) == [1]

    def streamed_call(client, model):
        asked = {"messages": LATE, "tools": [WEATHER], "tool_choice": NAMED, "temperature": 0, "max_tokens": 60}
        chunks = client.chat.completions.create(model=model, stream=True, **asked)
        pieces = [call.function for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
        # Its start alone, as greedy texts in 16 bits part after some tokens.
        return pieces[0].name, "".join(piece.arguments or "" for piece in pieces)[:20]

    url = tomllib.loads((tiltyard.home / "tiltyard.toml").read_text())["providers"]["team"]["base_url"]
    direct = streamed_call(openai.OpenAI(base_url=url, api_key=KEY), "smol")
    assert streamed_call(app, "production") == direct and direct[0] == "get_weather"

    long = [{"role": role, "content": "Tell me more. " * 20} for role in ("user", "assistant")] * 10 + LATE
    assert chats.create(model="production", messages=long, max_tokens=8).dropped_turns > 0
    [continued] = app.completions.create(model="production", prompt="One, two,", temperature=0).choices
    assert continued.text.startswith(" three")


def test_a_fine_tune_beats_it_replaces_it_and_falls_back_on_it(tiltyard, hosted, app, tmp_path):
    script = Path(__file__).parents[3] / "examples" / "finetune.py"
    subprocess.run([sys.executable, script, SMOLLM2, tmp_path / "cheerful"], check=True, timeout=900)
    tuned, old = tiltyard("submit", tmp_path / "cheerful", seconds=1400)["submission_id"], hosted["submission_id"]
    compared = tiltyard("compare", tuned, old, "--battles", 100, seconds=2400)
    print(*compared["reasons"], sep="\n")
    assert tiltyard("promote", tuned, "--if-compared")["previous"] == old

    outcomes, is_done = [], threading.Event()

    def chat_on(streams):
        while not is_done.is_set():
            answer = app.chat.completions.create(model="production", messages=LATE, max_tokens=24, stream=streams)
            heard = []
            try:
                heard.extend(answer if streams else [answer])
                outcomes.append(heard[0].model)
            except openai.APIError:
                assert heard, "it was lost before it had begun"
                outcomes.append("cut in its stream")

    with ThreadPoolExecutor(4) as pool:
        chatting = [pool.submit(chat_on, streams) for streams in (True, True, False, False)]
        try:
            until(lambda: outcomes.count(tuned) >= 20, 300)
            [server] = [each for each in tiltyard.processes() if "tiltyard.server" in each.cmdline()]
            assert KEY not in str(server.environ())
            server.kill()
            until(lambda: outcomes.count(old) >= 20 or any(each.done() for each in chatting), 300)
        finally:
            is_done.set()
        for each in chatting:
            each.result()
    print(Counter(outcomes), tiltyard("show", old)["provider_usage"])
    assert outcomes.count("cut in its stream") <= 2
    assert tiltyard.files_with(KEY) == []
