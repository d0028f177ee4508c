"""The operators against the real API over HTTP. Airflow's task context and its runs are stand-ins, to inject faults."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from airflow.sdk import Connection
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRuntimeError,
    AirflowSkipException,
    TaskDeferred,
)
from airflow.sdk.execution_time.comms import ErrorResponse

from tests.support.login import StandInAirflow, mounted
from tests.support.serving import served
from tiltyard import hooks
from tiltyard.api_client import from_task
from tiltyard.console.access import RunStatus
from tiltyard.console.app import create_app
from tiltyard.console.task_sdk import TaskSdkAirflow
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.operators import TiltyardCompareOperator, TiltyardPromoteOperator, TiltyardSubmitOperator
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.ranking import compare
from tiltyard.pipeline.rollout import going_live
from tiltyard.submission.runs import RunRef

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Store(dict):
    set = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)


@pytest.fixture
def team(yard, monkeypatch):
    airflow, xcoms = StandInAirflow(), {}
    with served(mounted(create_app(yard.platform, airflow))) as url:
        connection = Connection(conn_id="tiltyard_default", conn_type="tiltyard", host=url, password="admin")
        monkeypatch.setattr(Connection, "get", lambda conn_id: connection)
        monkeypatch.setattr(from_task, "optional_connection", {connection.conn_id: connection}.get)
        monkeypatch.setattr("tiltyard.operators.waits.FIRST_LOOK_SECONDS", 0)
        context = {
            "dag_run": SimpleNamespace(dag_id="tränen", triggering_user_name=None),
            "task_state_store": Store(),
            "ti": SimpleNamespace(xcom_push=xcoms.__setitem__),
        }
        yield SimpleNamespace(airflow=airflow, connection=connection, context=context, xcoms=xcoms, url=url)


def deferred(operator, team):
    with pytest.raises(TaskDeferred) as deferral:
        operator.execute(team.context)
    return deferral.value


def fire(trigger):
    _, arguments = trigger.serialize()
    return asyncio.run(asyncio.wait_for(anext(type(trigger)(**json.loads(json.dumps(arguments))).run()), 60))


def test_a_retry_waits_for_the_same_submission_and_a_cleared_task_makes_a_new_one(team, yard):
    submit = TiltyardSubmitOperator(task_id="submit", model_repo=str(yard.model))
    first, retried = deferred(submit, team), deferred(submit, team)
    [run] = team.airflow.runs
    name = first.kwargs["deferred"]["wait"]["submission_id"]
    assert (first.kwargs, run.actor) == (retried.kwargs, "dag:tr-nen for admin")
    assert submit.console_link == f"{team.url}/tiltyard/submissions/{name}"
    assert "admin" not in json.dumps(first.trigger.serialize()), "the token stays in the Connection"

    going_live.settle(Job.of(yard.platform, run))
    fire(first.trigger)
    with pytest.raises(AirflowFailException, match=f"{name} is failed: start: the run was stopped"):
        submit.execute(team.context, **first.kwargs)
    assert deferred(submit, team).kwargs["deferred"]["wait"]["submission_id"] != name


def test_a_submission_that_an_outage_cut_short_is_started_by_the_retry(team, yard):
    submit = TiltyardSubmitOperator(task_id="submit", model_repo=str(yard.model))
    team.airflow.outage = TransientError("Airflow answered 502")
    with pytest.raises(AirflowException, match="502"):
        submit.execute(team.context)
    team.airflow.outage = None
    assert deferred(submit, team).kwargs["deferred"]["wait"]["submission_id"] == "tiny-llama_v1"
    assert len(team.airflow.runs) == 1


def test_a_task_that_loses_its_connection_is_retried_and_never_turns_to_another_platform(team, yard, monkeypatch):
    submit = TiltyardSubmitOperator(task_id="submit", model_repo=str(yard.model))
    deferral = deferred(submit, team)
    monkeypatch.setattr(from_task, "optional_connection", lambda conn_id: None)
    with pytest.raises(AirflowException, match="cannot find the Connection tiltyard_default") as failure:
        submit.execute(team.context, **deferral.kwargs)
    assert not isinstance(failure.value, AirflowFailException)


def test_a_retry_keeps_its_comparison_though_the_alias_has_moved(team, yard):
    async def running(request, run):
        return RunStatus(state="running")

    team.airflow.run_status = running
    operator = TiltyardCompareOperator(task_id="compare", new=yard.live().submission_id, battles=0)
    for _ in range(2):
        yard.act(yard.live(), "promote", "admin")
        deferred(operator, team)
    assert len(team.airflow.runs) == 1


def test_an_outage_is_retried_and_waited_out(team, yard):
    promote = TiltyardPromoteOperator(task_id="promote", submission_id=yard.live().submission_id)
    team.airflow.outage = TransientError("Airflow answered 502")
    with pytest.raises(AirflowException, match="502") as failure:
        promote.execute(team.context)
    assert not isinstance(failure.value, AirflowFailException)

    team.airflow.outage = None
    answers = [RunStatus(state="running", is_paused=True), TransientError("it restarts"), RunStatus(state="success")]

    async def run_status(request, run):
        if isinstance(answer := answers.pop(0) if len(answers) > 1 else answers[0], Exception):
            raise answer
        return answer

    team.airflow.run_status = run_status
    fire((deferral := deferred(promote, team)).trigger)
    assert len(answers) == 1
    lifecycle.act(yard.platform, *team.airflow.runs)
    assert promote.execute(team.context, **deferral.kwargs)["alias"] == "production"


@pytest.mark.parametrize(("fails", "raised"), [(False, AirflowSkipException), (True, AirflowFailException)])
def test_a_verdict_that_does_not_pass_skips_or_fails(team, yard, fails, raised):
    async def run_status(request, _):
        report = compare.report(yard.platform, *team.airflow.runs)
        return RunStatus(state="success", report=report.model_dump(mode="json"))

    team.airflow.run_status = run_status
    new, old = yard.live().submission_id, yard.live().submission_id
    operator = TiltyardCompareOperator(task_id="compare", new=new, old=old, battles="0", fail_on_reject=fails)
    with pytest.raises(raised, match="The verdict is undecided"):
        operator.execute(team.context)
    assert (team.xcoms["return_value"]["passes"], team.context["task_state_store"]) == (False, {})


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        (TiltyardSubmitOperator, {"model_repo": "a/b", "request": {"temprature": 1}}, "temprature"),
        (TiltyardSubmitOperator, {"model_repo": "a/b", "request": {"model_repo": "c/d"}}, "give model_repo once"),
        (TiltyardSubmitOperator, {"request": "{'model_repo': 'a/b'}"}, "request must be a dict"),
        (TiltyardCompareOperator, {"new": "a_v1", "battles": "many"}, "battles"),
        (TiltyardCompareOperator, {"new": "a_v1"}, "there is no submission 'a_v1'"),
        (TiltyardPromoteOperator, {"submission_id": "a_v1", "watch_minutes": 5}, "needs a share below 1"),
        (TiltyardPromoteOperator, {"submission_id": "a_v1", "share": 0.1, "watch_minutes": "-5"}, "watch_minutes"),
    ],
)
def test_bad_input_fails_for_good_with_its_cause(team, kind, arguments, cause):
    with pytest.raises(AirflowFailException, match=cause):
        kind(task_id="task", **arguments).execute(team.context)
    assert (team.airflow.runs, team.context["task_state_store"]) == ([], {})


@pytest.mark.parametrize(("status", "is_passing"), [(None, True), (503, True), (404, False)])
def test_in_the_platforms_own_airflow_only_an_outage_is_waited_out(database_url, monkeypatch, status, is_passing):
    def refuse(*_):
        raise AirflowRuntimeError(ErrorResponse(detail={"status_code": status, "message": "no"}))

    monkeypatch.setattr("tiltyard.console.task_sdk.RuntimeTaskInstance.get_dagrun_state", refuse)
    with pytest.raises(TiltyardError) as failure:
        asyncio.run(TaskSdkAirflow().run_status(None, RunRef(dag_id="tiltyard_compare", run_id="gone")))
    assert isinstance(failure.value, TransientError) == is_passing


def test_a_dag_has_only_its_logins_rights(team, yard):
    team.connection.password = "owner"
    with pytest.raises(AirflowFailException, match="only an operator may move an alias"):
        TiltyardPromoteOperator(task_id="promote", submission_id=yard.live().submission_id).execute(team.context)
    assert hooks.TiltyardHook().test_connection() == (True, "Logged in as owner, a submitter")


def test_a_connection_logs_in_and_a_wrong_password_is_named(team):
    team.connection.login, team.connection.password = "developer", "s3cret"
    assert hooks.TiltyardHook().test_connection() == (True, "Logged in as developer, a submitter")
    team.connection.password = "hunter2"
    assert hooks.TiltyardHook().test_connection() == (
        False,
        f"{team.url} refused the login 'developer' or its password",
    )


def test_a_connection_may_be_given_as_a_uri(team):
    team.connection.host, port = team.url.removeprefix("http://").split(":")
    team.connection.schema, team.connection.port = "http", int(port)
    assert hooks.TiltyardHook().test_connection() == (True, "Logged in as admin, an operator")
