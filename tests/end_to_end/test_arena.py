"""The sweep through a real scheduler, on three live tiny models."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.waiting import until


class PrefersLongerReplies(BaseHTTPRequestHandler):
    """Random weights have no quality to judge, so the losers are planted by the length of their replies."""

    def do_POST(self):
        case = json.loads(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"])
        verdict = "A" if len(case["reply_a"]) > len(case["reply_b"]) else "B"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": verdict}}]}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def judge(tiltyard):
    with ThreadingHTTPServer(("127.0.0.1", 0), PrefersLongerReplies) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}/v1"
        connection = {"connection_id": "tiltyard_battle_judge", "conn_type": "generic", "host": host}
        tiltyard.api.post("/api/v2/connections", json=connection).raise_for_status()
        yield
        tiltyard.api.delete("/api/v2/connections/tiltyard_battle_judge")
        server.shutdown()


@pytest.fixture
def field(tiltyard, tiny_model):
    """A winner, a protected loser and a loser."""
    with tiltyard.scores_paused():
        settings = ["--set", "quantization=none", "--set", "best_of=1", "--set", "stopping_words=[]", "--wait", "none"]
        ids = [
            tiltyard("submit", tiny_model, "--set", f"max_output_tokens={length}", *settings)["submission_id"]
            for length in (24, 2, 1)
        ]
        assert [tiltyard.await_rollout(each, 900)["status"] for each in ids] == ["deployed"] * 3
        tiltyard("protect", ids[1])
        yield ids
        tiltyard("unprotect", ids[1])
        for each in ids:
            tiltyard("teardown", each)
    tiltyard.await_idle()


def decided(report):
    return {decision["submission_id"]: decision["action"] for decision in report["decisions"]}


def test_the_sweep_retires_the_loser_on_imported_votes_and_on_a_judges(tiltyard, field, judge, tmp_path):
    winner, protected, loser = field
    expected = {loser: "deactivate", protected: "spare"}
    rows = (
        f"{winner};{protected};Left\n{loser};{winner};Right\n" * 9 + f"{protected};{loser};Tie\n{winner};{loser};Tie\n"
    )
    (votes := tmp_path / "votes.csv").write_text(f"Left;Right;Winner\n{rows * 10}", encoding="utf-8-sig")
    tiltyard("ab-test", "start", "length", winner, loser, "--battles", 100)
    assert tiltyard.record(loser)["status"] == "protected", "until the sweep ends the test"
    assert tiltyard("battles", "import", votes) == {"imported": 200, "skipped": 0}
    assert tiltyard("battles", "import", votes) == {"imported": 0, "skipped": 200}
    assert tiltyard("leaderboard")[0]["submission_id"] == winner

    with tiltyard.configured(keep_top=1, retire_min_battles=20, retention_days=0, ranked_output_tokens=0):
        assert decided(planned := tiltyard("sweep", "--dry-run")) == expected
        assert [each["submission_id"] for each in planned["kept"]] == [winner]
        assert decided(tiltyard("sweep")) == expected
        assert [tiltyard.record(each)["status"] for each in field] == ["deployed", "protected", "inactive"]
        assert len(tiltyard.servers()) == 1
        assert tiltyard("ab-test", "show", "length")["results"][0]["first_share"] == 0.95
        tiltyard("redeploy", loser)

        with tiltyard.configured(battle_judge="by-length", deciding_votes="judge"):
            assert decided(tiltyard("sweep")) == expected
            judged = tiltyard("battles", "export", "--whole", "--kind", "judge")
            assert 20 <= len(judged) < 400, "it stops before the budget once the cases are clear"
            assert {battle["voter"] for battle in judged} == {"by-length"}
            assert (tiltyard("show", loser)["rated_by"], len(tiltyard.servers())) == ("judge", 1)
            compare_and_tune(tiltyard, winner, protected, tmp_path)

        # A judge that cannot be loaded fails its own task and no other.
        tiltyard.api.patch(
            "/api/v2/connections/tiltyard_battle_judge?update_mask=host",
            json={"connection_id": "tiltyard_battle_judge", "conn_type": "generic", "host": "nowhere"},
        ).raise_for_status()
        with tiltyard.configured(battle_judge="by-length", rating_min_battles=10_000):
            report = tiltyard("sweep", code=1)
        assert decided(report)[loser] == "teardown"
        assert any(warning.startswith("battles failed") for warning in report["warnings"])
        assert tiltyard.record(loser)["status"] == "torndown"
        runs = tiltyard.api.get("/api/v2/dags/tiltyard_nightly_sweep/dagRuns", params={"order_by": "run_after"})
        assert [run["state"] for run in runs.json()["dag_runs"][-2:]] == ["success", "failed"]


def compare_and_tune(tiltyard, long, short, folder):
    found = tiltyard("compare", long, short, code=1)
    assert (found["low"] > 0, found["battles"] < 60, found["examples"][0]["winner"]) == (True, True, "new")
    assert found["blocked_by"] == ["family_friendly", "provocation"], "the scores are paused, and not waited for"
    assert tiltyard("compare", short, long, "--battles", 0, code=1)["verdict"] == "worse"

    run = tiltyard.trigger("compare", {"new": long, "old": short, "judge": "people"})
    until(lambda: tiltyard.api.get(f"{run}/taskInstances/await_votes").json().get("state") == "deferred", 400, pause=1)
    assert tiltyard.api.post("/tiltyard/api/queue/next").json()["battle"]
    tiltyard.api.patch(run, json={"state": "failed"}).raise_for_status()
    assert (tiltyard.outcome(run), tiltyard.api.get("/tiltyard/api/queue").json()) == ("failed", [])

    template = "{{ 7 * 7 }}{% raw {bot_name}:"
    (space := folder / "space.json").write_text(
        json.dumps({"max_output_tokens": [1, 40], "response_template": [template]})
    )
    tuned = tiltyard("tune", short, "--file", space, "--battles", 96, "--max-latency", 60)
    record = tiltyard("show", tuned["winner"])
    assert (record["status"], record["max_output_tokens"], tuned["low"] > 0) == ("deployed", 40, True)
    assert record["formatter"]["response_template"] == template
    assert not [path for path in tiltyard.stored_files() if "trial-" in str(path)]
    tiltyard("teardown", tuned["winner"])
