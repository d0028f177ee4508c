"""An app on the gateway that `up` starts, with aliases moved through the real scheduler."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from tests.support.gateways import HELLO
from tests.support.waiting import until
from tiltyard.client import Client
from tiltyard.errors import TiltyardError

ROOT = Path(__file__).parents[2]


def test_an_app_loses_no_chat_while_its_alias_moves(tiltyard, tiny_model):
    url, key = tiltyard("up")["gateway_url"], tiltyard("keys", "create", "app")["key"]
    app, platform = (
        openai.OpenAI(base_url=url, api_key=key, max_retries=0),
        Client(tiltyard.url, tiltyard("token")["token"]),
    )
    answered, is_done = [], threading.Event()

    def chat_on():
        while not is_done.wait(0.2):
            completion = app.chat.completions.create(model="production", messages=HELLO, user=str(len(answered)))
            answered.append(completion.model)

    with tiltyard.scores_paused(), ThreadPoolExecutor(1) as pool:
        started = [platform.submit(tiny_model, max_output_tokens=4, best_of=1, top_k=top_k) for top_k in (5, 6)]
        with pytest.raises(TiltyardError, match="is failed: admit"):
            platform.wait(platform.submit("/absent"), timeout=300)
        old, new = (platform.wait(each, "deployed", timeout=600).submission_id for each in started)
        assert platform.promote(old).submission_id == old
        chatting = pool.submit(chat_on)
        try:
            assert tiltyard("promote", new, "--share", 0.5)["canary"]["share"] == 0.5
            until(lambda: {old, new} <= set(answered))
            assert tiltyard("promote", new)["previous"] == old
            assert "would roll back to it" in tiltyard("teardown", old, code=2)["error"]
            assert tiltyard.outcome(tiltyard.trigger("lifecycle", {"action": "rollback"})) == "success"
            until(lambda: answered[-1] == old)
        finally:
            is_done.set()
        chatting.result()
        assert tiltyard("show", "production")["submission_id"] == tiltyard("aliases")[0]["submission_id"] == old

        example = [sys.executable, ROOT / "examples" / "chat_app.py"]
        environment = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": key, "LOGNAME": "ann"}
        subprocess.run(example, input=b"Hello, Zebedee\nAnd then?\n+\n", env=environment, check=True, timeout=120)
        found = tiltyard("engagement", "production")
        assert (found["thumbs_up"]["value"], found["conversation_length"]["value"]) == (1, 2)
        assert [each["requests"] for each in tiltyard("keys", "list") if each["name"] == "app"] == [len(answered) + 2]
        assert tiltyard.files_with("Zebedee")
        assert tiltyard("forget", "ann") == {"forgotten": 2} and tiltyard.files_with("Zebedee") == []

        tiltyard("unalias", "production")
        for name in (old, new):
            tiltyard("teardown", name)
    tiltyard.await_idle()
