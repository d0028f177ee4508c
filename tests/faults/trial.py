"""One run under one fault, with two live bystanders whose records and votes must survive it."""

import itertools
import json
import os
from contextlib import suppress

import httpx
import psutil

from tests.support import tiny_models
from tests.support.waiting import until
from tiltyard.records.tables import metadata

BRIEF = {"max_output_tokens": 4, "best_of": 2}
# On a server of its own, and long enough that a fault finds the stress check still running.
LONG = {"max_output_tokens": 80, "best_of": 64, "dedicated": True}
STAGES = ["quantize", "deploy", "stress_check"]
_PROGRAMS = ("tiltyard.server", "tiltyard.quantizer", "tiltyard.runtime.deploy")


class Trials:
    def __init__(self, tiltyard, models, stored, secrets=()):
        self.tiltyard, self._models, self._stored, self._secrets = tiltyard, models, stored, secrets
        self._seeds = itertools.count(1)
        self.shared_model = self._new_model()
        self.votes, self._ids = 0, set()

    def start_bystanders(self, *, with_scores=False):
        if not with_scores:
            # Left paused: the runs that they gather would only compete for the processors.
            self.tiltyard.pause_scores()
        self.bystanders = [self.live(run) for run in [self.submit(BRIEF), self.submit(BRIEF)]]
        if with_scores:
            self.tiltyard.await_idle()
        self.baseline = self.holdings()
        return self

    def submit(self, conf=LONG, *, is_new=False):
        repo = self._new_model() if is_new else self.shared_model
        return self.tiltyard.trigger("submission", conf | {"model_repo": str(repo)})

    def live(self, run):
        """Returns the submission's id."""
        assert self.tiltyard.outcome(run) == "success"
        return self.record(run)["submission_id"]

    def act(self, submission, action):
        return self.tiltyard.trigger("lifecycle", {"submission_id": submission, "action": action})

    def at(self, stage):
        """A new submission's run in that stage, with its step or server really started, and its task's process."""
        run = self.submit(is_new=stage == "quantize")
        task = self.reach(run, stage)
        if stage == "quantize":
            until(lambda: any((self.tiltyard.home / "scratch").rglob("config.json")), 200, pause=0.05)
        else:
            self.server_of(self.record(run)["submission_id"])
        return run, task

    def reach(self, run, task):
        """Returns the task's process, once it runs."""

        def started():
            found = self.tiltyard.api.get(f"{run}/taskInstances/{task}").json()
            assert found["state"] not in ("success", "failed", "upstream_failed"), found
            return found["state"] == "running" and found["pid"]

        return psutil.Process(until(started, 400, pause=0.2))

    def process(self, *words):
        """The oldest of this platform's processes whose command holds the words."""

        def found():
            matches = []
            for process in self.tiltyard.processes():
                with suppress(psutil.Error):
                    matches += [process] * all(word in " ".join(process.cmdline()) for word in words)
            return min(matches, key=lambda process: (process.create_time(), process.pid), default=None)

        return until(found, 200, pause=0.1)

    def server_of(self, name):
        """The one that this submission started."""
        return self.process("tiltyard.server", f"{name.replace('_', '-')}-")

    def await_airflow(self):
        def is_healthy():
            with suppress(httpx.HTTPError, ValueError):
                health = self.tiltyard.api.get("/api/v2/monitor/health").raise_for_status().json()
                return all(part["status"] == "healthy" for part in health.values())
            return False

        until(is_healthy, 300, pause=1)

    def vote(self):
        """A vote that is taken must be kept. One that cannot be must say that the platform is in trouble."""
        api = self.tiltyard.api
        answer = api.post("/tiltyard/api/battles", json={"chat_history": [{"sender": "user", "message": "Hi"}]})
        if answer.is_success:
            answer = api.post(f"/tiltyard/api/battles/{answer.json()['battle_id']}/vote", json={"winner": "left"})
        assert answer.status_code in (200, 503), answer.text
        self.votes += answer.is_success

    def record(self, run):
        record = self.tiltyard.api.get(f"/tiltyard/api/runs/{run.rpartition('/')[2]}").raise_for_status().json()
        self._ids.add(record["submission_id"])
        return record

    def reconcile(self):
        assert self.tiltyard.outcome(self.tiltyard.trigger("reconcile", {})) == "success"

    def finish(self, *runs):
        """Returns the records as they ended. What went live is torn down, so that one reconcile must leave nothing."""
        for run in runs:
            self.tiltyard.outcome(run, 900)
        live = {run: record for run in runs if (record := self.record(run))["status"] == "deployed"}
        for teardown in [self.act(record["submission_id"], "teardown") for record in live.values()]:
            assert self.tiltyard.outcome(teardown) == "success"
        self.reconcile()
        self.require_whole()
        records = [live.get(run) or self.record(run) for run in runs]
        for record in records:
            report(record["status"], record["failure_reason"])
            assert record["status"] == "deployed" or (record["status"] == "failed" and record["failure_reason"])
        return records

    def require_whole(self):
        """Nothing has leaked, and no record or vote is lost."""
        assert self.holdings() == self.baseline
        with self.tiltyard.records.read() as db:
            statuses = dict(db.exec_driver_sql("SELECT submission_id, status FROM submissions").all())
        assert statuses.keys() == self._ids
        assert sorted(name for name, status in statuses.items() if status == "deployed") == sorted(self.bystanders)
        kept = self.tiltyard.api.get("/tiltyard/api/preferences", params={"whole": True}).raise_for_status()
        assert len(kept.text.splitlines()) == self.votes

    def holdings(self):
        programs = []
        for process in self.tiltyard.processes():
            with suppress(psutil.Error):
                programs += [word for word in process.cmdline() if word in _PROGRAMS]
        with self.tiltyard.records.read() as db:
            claims = sorted(db.exec_driver_sql("SELECT kind, name FROM claims"))
        scratch = [path for path in (self.tiltyard.home / "scratch").rglob("*") if path.is_file()]
        return self.tiltyard.servers(), sorted(programs), self._stored(), claims, scratch

    def notices(self):
        path = self.tiltyard.home / "notices.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def places_with_a_secret(self):
        """Among the logs, specs and records. Airflow's database, with its XComs, is a file in the home."""
        tiltyard = self.tiltyard
        files = [path for path in tiltyard.home.rglob("*") if path.is_file()]
        assert {"airflow.db", "spec.json", "server.log", "attempt=1.log"} <= {path.name for path in files}
        with tiltyard.records.read() as db:
            rows = repr([db.execute(table.select()).all() for table in metadata.tables.values()]).encode()
        places = {"the records": rows} | {path: path.read_bytes() for path in files}
        secrets = [secret.encode() for secret in (*self._secrets, tiltyard.api.headers["Authorization"].split()[1])]
        return [place for place, content in places.items() if any(secret in content for secret in secrets)]

    def _new_model(self):
        seed = next(self._seeds)
        return tiny_models.causal(self._models / f"tiny-{seed}", seed=seed)


def report(status, cause):
    """Many faults may rightly end either way. `pytest -s` shows which it was."""
    print(f"\n{os.environ['PYTEST_CURRENT_TEST']}: {status} {cause or ''}")
