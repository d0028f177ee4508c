"""A Tiltyard home, used as a user would: through the command and Airflow's REST API."""

import json
import os
import subprocess
import sys
import tomllib
import uuid
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import httpx
import psutil

from tests.support.waiting import free_port, until

_SCORE_DAGS = {"profiling", "family_friendly", "battles"}


class Installation:
    def __init__(self, home, **settings):
        self.home = Path(home)
        settings = {"home": home, "port": free_port()} | settings
        self.url = f"http://127.0.0.1:{settings['port']}"
        self.environment = os.environ | {f"TILTYARD_{name.upper()}": str(value) for name, value in settings.items()}

    def command(self, *arguments, stdin="", seconds=900):
        command = [Path(sys.executable).with_name("tiltyard"), *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment, input=stdin, capture_output=True, text=True, timeout=seconds
        )

    def __call__(self, *arguments, code=0, seconds=900):
        """Run a command with --json and return its document."""
        done = self.command(*arguments, "--json", seconds=seconds)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def configured(self, **settings):
        """Tasks read the settings file afresh, so most settings need no restart."""
        path = self.home / "tiltyard.toml"
        before = path.read_text() if path.exists() else ""
        merged = tomllib.loads(before) | settings
        path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in merged.items()))
        try:
            yield
        finally:
            path.write_text(before)

    def pause_scores(self, *, is_paused=True, but=None):
        for name in _SCORE_DAGS - {but}:
            self.api.patch(f"/api/v2/dags/tiltyard_{name}", json={"is_paused": is_paused}).raise_for_status()

    @contextmanager
    def scores_paused(self, but=None, *, keeps_runs=False):
        """Keeps the processors for what is being tested."""
        try:
            self.pause_scores(but=but)
            yield
            if not keeps_runs:
                for name in _SCORE_DAGS - {but}:
                    self._drop_runs_of_the_torn_down(name)
        finally:
            self.pause_scores(is_paused=False)

    def _drop_runs_of_the_torn_down(self, dag):
        """Once the DAG is unpaused, they would start five tasks for each model, only to find it gone."""
        runs = f"/api/v2/dags/tiltyard_{dag}/dagRuns"
        for run in self.api.get(runs, params={"state": "queued"}).raise_for_status().json()["dag_runs"]:
            submission = (run["conf"] or {}).get("submission_id")
            if submission and self.record(submission)["status"] == "torndown":
                self.api.delete(f"{runs}/{run['dag_run_id']}").raise_for_status()

    def password(self, user="admin"):
        return json.loads((self.home / "airflow" / "passwords.json").read_text())[user]

    def client(self, user="admin"):
        client = httpx.Client(base_url=self.url, trust_env=False, timeout=120)
        login = client.post("/auth/token", json={"username": user, "password": self.password(user)})
        client.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        # Without keep-alive, no request can meet a connection that the server is just closing.
        client.headers["Connection"] = "close"
        return client

    @cached_property
    def api(self):
        return self.client()

    def trigger(self, dag, conf, client=None):
        """Returns the run's path."""
        runs, run_id = f"/api/v2/dags/tiltyard_{dag}/dagRuns", uuid.uuid4().hex
        answer = (client or self.api).post(runs, json={"logical_date": None, "dag_run_id": run_id, "conf": conf})
        assert answer.status_code == 200, answer.text
        return f"{runs}/{run_id}"

    def outcome(self, run, seconds=400):
        def ended():
            state = self.api.get(run).json()["state"]
            return state if state in ("success", "failed") else None

        return until(ended, seconds, pause=1)

    def record(self, submission):
        """As `show`, without the second that a command spends on its imports."""
        return self.api.get(f"/tiltyard/api/models/{submission}").raise_for_status().json()

    def await_rollout(self, submission, seconds=600):
        """Its record, once it is no longer pending."""

        def ended():
            record = self.record(submission)
            return record["status"] != "pending" and record

        return until(ended, seconds, pause=1)

    def await_reply(self, submission, seconds=300):
        chat = {"chat_history": [{"sender": "user", "message": "Hi"}]}
        until(lambda: self.api.post(f"/tiltyard/api/models/{submission}/chat", json=chat).is_success, seconds, pause=1)

    def xcom(self, run, task, key="return_value"):
        return self.api.get(f"{run}/taskInstances/{task}/xcomEntries/{key}").json().get("value")

    def await_idle(self):
        unfinished = {"state": ["queued", "running"]}
        until(lambda: not self.api.get("/api/v2/dags/~/dagRuns", params=unfinished).json()["dag_runs"], 400, pause=1)

    def processes(self):
        """Whatever has its working folder in the home, which all that the platform starts does."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.home):
                    found.append(process)
        return found

    def servers(self):
        return sorted(path.name for path in (self.home / "servers").glob("*") if path.is_dir())

    def files_with(self, text):
        """Of all in the home, by their bytes. One may be removed meanwhile."""
        found = subprocess.run(["grep", "-rlaFs", text, self.home], capture_output=True, text=True, timeout=120)
        return found.stdout.splitlines()

    def stored_files(self):
        return sorted(path for path in (self.home / "artifacts").rglob("*") if path.is_file())
