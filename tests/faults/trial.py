"""One submission under one fault, with two live bystanders whose records and votes must survive it."""

import itertools
import json
import os
from contextlib import suppress

import psutil

from tests.support import tiny_models
from tests.support.waiting import until

BRIEF = {"max_output_tokens": 4, "best_of": 2}
# Long enough that a fault finds the stress check still running.
LONG = {"max_output_tokens": 80, "best_of": 64, "stopping_words": "[]"}


class Trials:
    def __init__(self, tiltyard, models):
        self.tiltyard, self._models, self._seeds = tiltyard, models, itertools.count(1)
        self.shared_model = self.new_model()
        self.votes, self.ids = 0, set()
        for run in [self.submit(BRIEF), self.submit(BRIEF)]:
            assert self.ended(run)["status"] == "deployed"
        self.baseline = self.holdings()

    def new_model(self):
        seed = next(self._seeds)
        return tiny_models.causal(self._models / f"tiny-{seed}", seed=seed)

    def submit(self, conf=LONG, *, is_new=False):
        return self.tiltyard.trigger(
            "submission", conf | {"model_repo": str(self.new_model() if is_new else self.shared_model)}
        )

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

    def server_of(self, run):
        return self.process("tiltyard.server", self.tiltyard.xcom(run, "admit").replace("_", "-") + "-")

    def vote(self):
        api = self.tiltyard.api
        battle = api.post("/tiltyard/api/battles", json={"chat_history": [{"sender": "user", "message": "Hi"}]})
        if battle.is_success:
            self.votes += api.post(
                f"/tiltyard/api/battles/{battle.json()['battle_id']}/vote", json={"winner": "left"}
            ).is_success
        else:
            assert battle.status_code == 503, battle.text

    def record(self, run):
        return self.tiltyard.api.get(f"/tiltyard/api/runs/{run.rpartition('/')[2]}").json()

    def ended(self, run, seconds=600):
        self.tiltyard.outcome(run, seconds)
        if self.record(run)["status"] == "pending":
            self.reconcile()
        record = self.record(run)
        self.ids.add(record["submission_id"])
        assert record["status"] == "deployed" or (record["status"] == "failed" and record["failure_reason"]), record
        print(f"\n{os.environ['PYTEST_CURRENT_TEST']}: {record['status']} {record['failure_reason'] or ''}")
        return record

    def reconcile(self):
        assert self.tiltyard.outcome(self.tiltyard.trigger("reconcile", {})) == "success"

    def finish(self, *runs):
        """Returns the records as they ended. What went live is then torn down, so that nothing at all may be left."""
        records = [self.ended(run) for run in runs]
        live = [record["submission_id"] for record in records if record["status"] == "deployed"]
        for teardown in [
            self.tiltyard.trigger("lifecycle", {"submission_id": each, "action": "teardown"}) for each in live
        ]:
            assert self.tiltyard.outcome(teardown) == "success"
        self.reconcile()
        assert self.holdings() == self.baseline
        with self.tiltyard.records.read() as db:
            assert set(db.exec_driver_sql("SELECT submission_id FROM submissions").scalars()) == self.ids
        assert (
            len(self.tiltyard.api.get("/tiltyard/api/preferences", params={"whole": True}).text.splitlines())
            == self.votes
        )
        return records

    def holdings(self):
        programs = []
        for process in self.tiltyard.processes():
            with suppress(psutil.Error):
                programs += [
                    word
                    for word in process.cmdline()
                    if word in ("tiltyard.server", "tiltyard.quantizer", "tiltyard.runtime.deploy")
                ]
        with self.tiltyard.records.read() as db:
            claims = sorted(db.exec_driver_sql("SELECT kind, name FROM claims"))
        scratch = [path for path in (self.tiltyard.home / "scratch").rglob("*") if path.is_file()]
        return self.tiltyard.servers(), sorted(programs), self.tiltyard.stored(), claims, scratch

    def notices(self):
        path = self.tiltyard.home / "notices.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
