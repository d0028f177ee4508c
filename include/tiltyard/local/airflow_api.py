"""The few calls that the launcher makes to Airflow's REST API."""

import uuid
from typing import Any

import httpx

from tiltyard.errors import InputError, TiltyardError, TransientError, cause_in_words
from tiltyard.submission.runs import RunRef, dag_id, now

RESTART = "Run `tiltyard up`; if that does not help, `tiltyard down` first."


class AirflowApi:
    def __init__(self, url: str, token: str | None = None) -> None:
        self.url, self.token = url, token
        self._client = httpx.Client(base_url=url, timeout=60, trust_env=False)

    def log_in(self, username: str, password: str) -> "AirflowApi":
        self.token = self.call("POST", "/auth/token", json={"username": username, "password": password})["access_token"]
        return self

    def call(self, method: str, path: str, **options: Any) -> Any:
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            answer = self._client.request(method, path, headers=headers, **options)
        except httpx.HTTPError as error:
            raise TransientError(f"Airflow at {self.url} does not answer: {cause_in_words(error)}. {RESTART}") from None
        if answer.is_success:
            return answer.json()
        kind = TransientError if answer.is_server_error else InputError if answer.status_code == 400 else TiltyardError
        raise kind(f"Airflow answered {answer.status_code} to {method} {path}: {answer.text[:500]}")

    def trigger(self, name: str, conf: dict[str, Any]) -> RunRef:
        run = RunRef(dag_id=dag_id(name), run_id=f"cli__{now():%Y%m%dT%H%M%S}_{uuid.uuid4().hex[:6]}")
        body = {"dag_run_id": run.run_id, "logical_date": None, "conf": conf}
        self.call("POST", f"/api/v2/dags/{run.dag_id}/dagRuns", json=body)
        return run

    def state(self, run: RunRef) -> str:
        return self.call("GET", f"/api/v2/dags/{run.dag_id}/dagRuns/{run.run_id}")["state"]
