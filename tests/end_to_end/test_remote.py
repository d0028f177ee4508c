"""Chaiverse's own client and the remote CLI, as a developer. They share one deployment, since each takes a while."""

import json
import os
import random
import subprocess
import venv
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.installation import Installation
from tests.support.waiting import until

CLIENT = Path(__file__).with_name("chaiverse_client")
PEOPLE = 150  # the client's leaderboard leaves out a model with feedback from fewer


@pytest.fixture(scope="session")
def client_python():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tiltyard-test" / "chaiverse"
    python, installed, wanted = folder / "bin" / "python", folder / "requirements.txt", CLIENT / "requirements.txt"
    if not (python.exists() and installed.exists() and installed.read_text() == wanted.read_text()):
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", "-r", wanted], check=True, timeout=400)
        installed.write_text(wanted.read_text())
    return python


@pytest.fixture
def developer(tiltyard):
    with closing(tiltyard.client("developer")) as client:
        yield client


@pytest.fixture
def token(developer):
    return developer.headers["Authorization"].removeprefix("Bearer ")


@pytest.fixture
def chaiverse(client_python, tiltyard, token, tmp_path):
    """Runs a step of the driver, and returns what the client printed and the result."""

    def step(*arguments, typed=""):
        done = subprocess.run(
            [client_python, CLIENT / "driver.py", f"{tiltyard.url}/tiltyard/api", *arguments],
            env=os.environ | {"GUANACO_DATA_DIR": str(tmp_path / "guanaco"), "PYTHONUTF8": "1"},
            input=typed,
            capture_output=True,
            encoding="utf-8",
            timeout=400,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        printed, _, result = done.stdout.rstrip().rpartition("\n")
        return printed, json.loads(result)

    step("login", typed=f"{token}\n")
    return step


def send_feedback(client, submission):
    """Made-up conversations. The client fits a writing speed to their lengths and times, so those must vary."""
    rng = random.Random(0)
    for person in range(PEOPLE):
        moment, messages = datetime.now(UTC), []
        for sender in ("Leo", "user", "Leo"):
            text = "word " * rng.randint(1, 30)
            moment += timedelta(seconds=len(text) / 4 + rng.random())
            messages.append({"sender": sender, "message": text, "sent_date": moment.isoformat()})
        feedback = {"conversation_id": f"c{person}", "user_id": f"u{person}", "thumbs_up": person % 3 > 0}
        texts = {"text": "Fun", "public": True, "bot_name": "Leo", "messages": messages}
        client.post(f"/tiltyard/api/feedback/{submission}", json=feedback | texts).raise_for_status()


def test_chaiverses_client_and_the_remote_cli(tiltyard, chaiverse, developer, token, tiny_model, tmp_path):
    remote = Installation(tmp_path / "laptop", url=f"{tiltyard.url}/tiltyard/", token=token)
    sampling = {"best_of": 2, "max_output_tokens": 8}
    request = {"model_repo": str(tiny_model), "quantization": "none", "generation_params": sampling}

    def reaches(status):
        until(lambda: developer.get("/tiltyard/api/models/").json()[submission] == status, 200, pause=1)

    with tiltyard.scores_paused(keeps_runs=True):  # they find the model torn down, and must leave no server
        printed, submission = chaiverse("submit", json.dumps(request), typed="accept\n")
        try:
            assert "INFO:Now deployed" in printed
            assert "successfully deployed" in printed
            assert chaiverse("list")[1][submission] == "deployed"
            assert "<|im_start|>user\nYou: Hello there" in chaiverse("chat", submission, typed="Hello there\nexit\n")[0]

            send_feedback(developer, submission)
            rows = chaiverse("feedback", submission)[1]
            assert (len(rows), rows[0]["feedback"], rows[0]["conversation"][:9]) == (PEOPLE, "Fun", "Leo: word")
            printed, board = chaiverse("leaderboard")
            assert submission in printed.partition("Leaderboard:")[2]
            assert board[submission]["thumbs_up_ratio"] == pytest.approx(2 / 3)
            assert board[submission]["user_writing_speed"] == pytest.approx(4, rel=0.05)

            assert remote("doctor")["checks"][1]["detail"] == "developer, a submitter"
            assert "Hello there" in remote("chat", submission, "--message", "Hello there")["model_input"]
            assert remote("show", submission)["developer_uid"] == "developer"
            assert remote("protect", submission)["status"] == "protected"
            assert "unprotect it first" in remote("teardown", submission, code=2)["error"]
            assert remote("unprotect", submission)["status"] == "deployed"
            assert "sweep" in remote("sweep", "--dry-run", code=2)["error"]
            failed = remote("resubmit", submission, "--set", f"model_repo={tmp_path / 'absent'}", code=1)
            assert failed["status"] == "failed" and failed["failure_reason"].startswith("admit: ")
            assert "absent" in failed["failure_reason"]
            assert not remote.home.exists()

            chaiverse("deactivate", submission)
            reaches("inactive")
            chaiverse("teardown", submission)
            reaches("torndown")
        except BaseException:
            for action in ("unprotect", "teardown"):
                tiltyard.command(action, submission)
            raise
    tiltyard.await_idle()
    assert not [server for server in tiltyard.servers() if server.startswith(f"{submission.replace('_', '-')}-")]
