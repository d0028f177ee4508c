"""Operators with which a team's DAG submits, compares and promotes a model."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal
from urllib.parse import urlencode

from airflow.sdk import Context, XComArg
from pydantic import Field

from tiltyard.api_client.api import Api
from tiltyard.errors import InputError, TiltyardError
from tiltyard.operators.base import TiltyardOperator
from tiltyard.operators.waits import ForCanary, ForRun, ForSubmission, Wait
from tiltyard.submission.actions import Promote
from tiltyard.submission.aliases import DEFAULT_ALIAS
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import now
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.submission.votes.study import DEFAULT_MARGIN, CompareConf, Comparison
from tiltyard.validation import Strict, parse

__all__ = ["TiltyardCompareOperator", "TiltyardPromoteOperator", "TiltyardSubmitOperator"]

_Text = str | XComArg  # as it is, as a template, or another task's output


class TiltyardSubmitOperator(TiltyardOperator):
    """Submits a model, waits until it is `deployed` or `scored`, and returns its id. It fails if the model does."""

    template_fields = ("model_repo", "request", "tiltyard_conn_id")
    template_fields_renderers = {"request": "json"}

    def __init__(
        self,
        *,
        model_repo: _Text | None = None,
        request: Mapping[str, Any] | XComArg | None = None,
        until: Literal["deployed", "scored"] = "scored",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if until not in ("deployed", "scored"):
            raise InputError(f"until must be 'deployed' or 'scored', not {until!r}")
        self.model_repo, self.request, self.until = model_repo, request, until

    def _start(self, api: Api) -> Wait:
        fields = {} if self.request is None else self.request
        if not isinstance(fields, Mapping):
            raise InputError("request must be a dict. A template gives one only with render_template_as_native_obj")
        if self.model_repo is not None and "model_repo" in fields:
            raise InputError("give model_repo once, as an argument or in request")
        new = api.submit(parse_request({"model_repo": self.model_repo, **fields})).submission_id
        return ForSubmission(submission_id=new, with_scores=self.until == "scored", page=f"submissions/{new}")

    def _finish(self, api: Api, wait: ForSubmission, context: Context) -> str:
        if not (record := api.record(wait.submission_id)).is_live:
            raise TiltyardError(f"{record.submission_id} is {record.status}: {record.status_reason}")
        return record.submission_id


class TiltyardCompareOperator(TiltyardOperator):
    """Compares two models, and returns the verdict. Unless that passes, it skips, or fails with `fail_on_reject`."""

    template_fields = ("new", "old", "battles", "margin", "judge", "dataset", "tiltyard_conn_id")

    def __init__(
        self,
        *,
        new: _Text,
        old: _Text = DEFAULT_ALIAS,
        battles: int | _Text | None = None,
        margin: float | _Text = DEFAULT_MARGIN,
        judge: _Text | None = None,
        dataset: _Text | None = None,
        fail_on_reject: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.new, self.old, self.battles, self.margin = new, old, battles, margin
        self.judge, self.dataset, self.fail_on_reject = judge, dataset, fail_on_reject

    def _start(self, api: Api) -> Wait:
        conf = parse(CompareConf, {name: getattr(self, name) for name in CompareConf.model_fields})
        if (run := api.start("compare", conf)).note:
            self.log.warning("%s", run.note)
        sides = urlencode({"id": [conf.new, conf.old]}, doseq=True)
        return ForRun(run=run, page="vote" if conf.judge == PEOPLE else f"compare?{sides}")

    def _finish(self, api: Api, wait: ForRun, context: Context) -> dict[str, Any]:
        found = Comparison(**api.await_success(wait.run))
        self.console_link = api.console_page(f"studies/{wait.run.key}")
        # The texts stay in the console, where they expire.
        result = found.model_dump(mode="json", exclude={"examples", "regressions"}) | {"passes": found.passes}
        verdict = f"The verdict is {found.headline}. {' '.join(found.reasons)}"
        if not found.passes:
            self._reject(context, result, verdict, is_failure=self.fail_on_reject)
        self.log.info("%s", verdict)
        return result


class _Watch(Strict):
    watch_minutes: float | None = Field(None, ge=0, le=100_000)


class TiltyardPromoteOperator(TiltyardOperator):
    """Points an alias at a model, or with a `share` makes the model its canary.

    With `watch_minutes` it then waits. A rollback in that time makes it skip, or fail with `fail_on_reject`.
    """

    template_fields = ("submission_id", "alias", "share", "margin", "watch_minutes", "tiltyard_conn_id")

    def __init__(
        self,
        *,
        submission_id: _Text,
        alias: _Text = DEFAULT_ALIAS,
        share: float | _Text = 1,
        if_compared: bool = False,
        margin: float | _Text | None = None,
        watch_minutes: float | _Text | None = None,
        fail_on_reject: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.submission_id, self.alias, self.share = submission_id, alias, share
        self.if_compared, self.margin = if_compared, margin
        self.watch_minutes, self.fail_on_reject = watch_minutes, fail_on_reject

    def _start(self, api: Api) -> Wait:
        conf = self._conf()
        if self._watch_time() and conf.share == 1:
            raise InputError("watch_minutes is for a canary, so it needs a share below 1")
        run = api.start("lifecycle", conf)
        return ForRun(run=run, submission_id=run.submission_id, page="aliases")

    def _finish(self, api: Api, wait: ForRun | ForCanary, context: Context) -> dict[str, Any] | Wait:
        conf, promoted = self._conf(), str(wait.submission_id)
        if isinstance(wait, ForRun):
            api.await_success(wait.run)
            if watch_time := self._watch_time():
                return ForCanary(submission_id=promoted, alias=conf.alias, until=now() + watch_time, page=wait.page)
        result = {"submission_id": promoted, "alias": conf.alias, "share": conf.share}
        if isinstance(wait, ForCanary) and (cause := _why_gone(api, wait)):
            self._reject(context, result, cause, is_failure=self.fail_on_reject)
        return result

    def _conf(self) -> Promote:
        names = Promote.model_fields.keys() - {"action"}
        return parse(Promote, {"action": "promote"} | {name: getattr(self, name) for name in names})

    def _watch_time(self) -> timedelta:
        return timedelta(minutes=parse(_Watch, {"watch_minutes": self.watch_minutes}).watch_minutes or 0)


def _why_gone(api: Api, canary: ForCanary) -> str | None:
    if (alias := api.aliases().get(canary.alias)) is None:
        return f"the alias {canary.alias} was removed"
    if canary.submission_id in (alias.submission_id, alias.canary and alias.canary.submission_id):
        return None
    last = alias.history[-1]
    return last.reason or f"{canary.submission_id} is no longer the canary, after a {last.action} by {last.actor}"
