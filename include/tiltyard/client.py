"""Submit, wait and promote from Python, such as at the end of a training script."""

import logging
import time
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from tiltyard.api_client import find_api
from tiltyard.api_client.api import Api, is_settled
from tiltyard.api_client.folders import locate_repos
from tiltyard.api_client.session import Session, airflow_url, if_token_expires
from tiltyard.errors import InputError, TiltyardError
from tiltyard.local.airflow_api import AirflowApi
from tiltyard.local.launcher import Launcher
from tiltyard.pipeline.alias_reports import AliasReport
from tiltyard.pipeline.platform import Platform
from tiltyard.polling import poll
from tiltyard.submission.actions import parse_lifecycle
from tiltyard.submission.aliases import DEFAULT_ALIAS
from tiltyard.submission.datasets import Dataset
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.request import parse_request
from tiltyard.submission.status import Action
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.submission.votes.study import DEFAULT_MARGIN, CompareConf, Comparison
from tiltyard.validation import parse

log = logging.getLogger(__name__)


class Client:
    """Refused input raises InputError, an outage TransientError, and failed work TiltyardError."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Without an address, it finds the platform as the command does, and starts a local one if need be."""
        if (url is None) != (token is None):
            raise InputError("give both url and token, or neither")
        self._api = Api(Session(airflow_url(url), str(token))) if url else find_api(_start_platform)

    def submit(self, model_repo: str | PathLike[str] | None = None, **fields: Any) -> PublicRecord:
        """Returns at once, with the pending record. The fields are a request's, nested or flat."""
        request = parse_request(locate_repos({"model_repo": model_repo and str(model_repo)} | fields))
        return self.record(self._api.submit(request).submission_id)

    def record(self, submission: str | PublicRecord) -> PublicRecord:
        return self._api.record(_id(submission))

    def wait(
        self,
        submission: str | PublicRecord,
        until: Literal["deployed", "scored"] = "scored",
        timeout: float | None = None,
    ) -> PublicRecord:
        """Raises with the cause if it does not go live, and TimeoutError after so many seconds."""
        if until not in ("deployed", "scored"):
            raise InputError(f"until must be 'deployed' or 'scored', not {until!r}")
        started = time.monotonic()

        def has_arrived() -> bool:
            record = self.record(submission)
            if is_settled(record, with_scores=until == "scored"):
                return True
            self._api.require_running()
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"{record.submission_id} is not {until} after {timeout:g} s")
            return False

        with if_token_expires(lambda: f"Follow it with a new token: Client(url, token).wait({_id(submission)!r})"):
            poll(has_arrived)
        if not (record := self.record(submission)).is_live:
            raise TiltyardError(f"{record.submission_id} is {record.status}: {record.status_reason}")
        return record

    def compare(
        self,
        new: str | PublicRecord,
        old: str | PublicRecord = DEFAULT_ALIAS,
        battles: int | None = None,
        margin: float = DEFAULT_MARGIN,
        judge: str | None = None,
        dataset: str | None = None,
    ) -> Comparison:
        """Waits for the verdict. Its `passes` is true for `better` and `no_worse`."""
        options = {"battles": battles, "margin": margin, "judge": judge, "dataset": dataset}
        conf = parse(CompareConf, {"new": _id(new), "old": _id(old)} | options)
        if (run := self._api.start("compare", conf)).note:
            log.warning("%s", run.note)
        if conf.judge == PEOPLE and conf.battles != 0:
            log.warning("Waiting for votes at %s", self._api.vote_page())
        return Comparison(**self._api.await_success(run))

    def promote(
        self,
        submission: str | PublicRecord,
        alias: str = DEFAULT_ALIAS,
        share: float | None = None,
        if_compared: bool = False,
        margin: float | None = None,
    ) -> AliasReport:
        """With a share of the users, as a canary. `if_compared` holds it to the `margin`, 25 points by default."""
        gate = {"if_compared": if_compared, "margin": margin}
        return self._move(Action.PROMOTE, alias, submission_id=_id(submission), share=share, **gate)

    def rollback(self, alias: str = DEFAULT_ALIAS) -> AliasReport:
        return self._move(Action.ROLLBACK, alias)

    def deactivate(self, submission: str | PublicRecord) -> PublicRecord:
        """Takes it off its server, and keeps its artifact for a redeploy."""
        conf = parse_lifecycle({"action": Action.DEACTIVATE, "submission_id": _id(submission)})
        self._api.await_success(run := self._api.start("lifecycle", conf))
        return self.record(str(run.submission_id))

    def add_dataset(
        self,
        name: str,
        file: str | PathLike[str] | None = None,
        *,
        from_traffic: str | None = None,
        days: float | None = None,
        sample: int | None = None,
        replace: bool = False,
    ) -> Dataset:
        """From a conversation file, or sampled from the traffic of the alias `from_traffic`."""
        return self._api.add_dataset(name, None if file is None else Path(file), from_traffic, days, sample, replace)

    def datasets(self) -> list[Dataset]:
        return self._api.datasets()

    def remove_dataset(self, name: str) -> Dataset:
        return self._api.remove_dataset(name)

    def _move(self, action: Action, alias: str, **fields: Any) -> AliasReport:
        conf = parse_lifecycle({"action": action, "alias": alias} | fields)
        self._api.await_success(self._api.start("lifecycle", conf))
        if (moved := self._api.aliases().get(alias)) is None:
            raise TiltyardError(f"the alias {alias} was removed meanwhile")
        return moved


def _start_platform(platform: Platform) -> AirflowApi:
    if not (launcher := Launcher(platform)).is_running():
        log.warning("Starting Tiltyard in %s", platform.settings.home)
    return launcher.up()


def _id(submission: str | PublicRecord) -> str:
    return submission if isinstance(submission, str) else submission.submission_id
