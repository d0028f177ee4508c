"""The commands against the real API over HTTP, with a stand-in for Airflow."""

import itertools
import json
from types import SimpleNamespace

import pytest

from tests.support.installation import Installation
from tests.support.login import StandInAirflow, mounted
from tests.support.serving import served
from tests.support.vote_queue import fill_queue, votes
from tests.support.waiting import free_port
from tiltyard import polling
from tiltyard.api_client.api import Api
from tiltyard.api_client.local import LocalApi
from tiltyard.api_client.session import Session, airflow_url
from tiltyard.cli.follow import Watch, act_and_follow, follow, follow_votes
from tiltyard.cli.platforms import start_platform
from tiltyard.client import Client
from tiltyard.console.access import RunStatus
from tiltyard.console.app import create_app
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.local.airflow_api import AirflowApi
from tiltyard.local.airflow_home import AirflowHome
from tiltyard.pipeline import lifecycle
from tiltyard.submission.status import Action


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path / 'records.db'}"


@pytest.fixture
def airflow():
    return StandInAirflow()


@pytest.fixture
def url(yard, airflow):
    with served(mounted(create_app(yard.platform, airflow))) as url:
        yield url


@pytest.fixture
def remote(url, tmp_path):
    home = tmp_path / "laptop"
    yield lambda token: Installation(home, url=f"{url}/tiltyard/", token=token)
    assert not home.exists()


def test_reads_give_what_they_give_locally(yard, remote, tmp_path):
    left, right = yard.live().submission_id, yard.live().submission_id
    (votes := tmp_path / "votes.csv").write_text(f"left;right;winner\n{left};{right};left\n", encoding="utf-16")
    test = {"submission_id": left, "action": "protect", "test": "pair", "rivals": [right], "battles": 10}
    lifecycle.act(yard.platform, yard.run("lifecycle", test))
    assert remote("admin")("battles", "import", votes) == {"imported": 1, "skipped": 0}
    local = Installation(tmp_path)
    for command in (
        ["list"],
        ["logs", left],
        ["leaderboard"],
        ["battles", "export", "--whole"],
        ["ab-test", "show"],
    ):
        assert remote("viewer")(*command) == local(*command) != []
    there, here = remote("viewer")("show", left), local("show", left)
    assert there.pop("cost")["since"] == here.pop("cost")["since"] and there == here  # its hours go on growing


def test_a_data_set_is_added_from_afar(url, remote, tmp_path):
    client, file = Client(url, "admin"), tmp_path / "faq.jsonl"
    file.write_text('{"messages": [{"role": "user", "content": "Hi"}], "expect": {"contains": "Hello"}}')
    added = remote("admin")("datasets", "add", "faq", file)
    assert (added["name"], added["conversations"], [added]) == ("faq", 1, remote("viewer")("datasets", "list"))
    with pytest.raises(InputError, match="for traffic"):
        client.add_dataset("other", file, sample=5)
    with pytest.raises(InputError, match="unknown alias"):
        client.add_dataset("live", from_traffic="production")
    assert client.remove_dataset("faq").expectations == 1 and client.datasets() == []


def test_variants_are_all_valid_before_any_is_submitted(yard, remote, airflow, tmp_path):
    developer, file = remote("developer"), tmp_path / "variants.yaml"
    file.write_text("[{best_of: 1}, {best_of: 99}]")
    assert "variant 2" in developer("submit", "org/model", "--file", file, code=2)["error"]
    assert airflow.runs == []

    file.write_text("[{best_of: 1}, {best_of: 2}]")
    records = developer("submit", "org/model", "--file", file, "--wait", "none")
    assert [(record["best_of"], record["status"]) for record in records] == [(1, "pending"), (2, "pending")]
    assert [run.user for run in airflow.runs] == ["developer", "developer"]

    yard.configure(live_quota=2)
    error = developer("submit", yard.model, "--file", file, "--set", "dedicated=true", code=2)["error"]
    assert "the quota is 2" in error
    assert "Already running: tiny-llama_v1" in error


def test_a_file_of_64_variants_counts_once(yard, remote, tmp_path):
    yard.configure(live_quota=1)
    (file := tmp_path / "variants.json").write_text(json.dumps([{"top_k": number} for number in range(64)]))
    assert len(remote("developer")("submit", yard.model, "--file", file, "--wait", "none")) == 64
    assert "the quota is 1" in remote("developer")("submit", yard.model, "--wait", "none", code=2)["error"]


@pytest.mark.parametrize(
    ("edit", "labels"), [("labels.step=600", {"run": "a", "step": "600"}), ('labels={"step": "600"}', {"step": "600"})]
)
def test_a_resubmission_edits_one_label_or_replaces_all(yard, remote, edit, labels):
    submission = yard.live(labels={"run": "a", "step": "500"}).submission_id
    assert remote("developer")("resubmit", submission, "--set", edit, "--wait", "none")["labels"] == labels


def test_resubmit_check_and_sweep(yard, remote, airflow, tiny_model):
    submission = yard.live(top_k=3).submission_id
    again = remote("developer")("resubmit", submission, "--set", "best_of=2", "--wait", "none")
    assert (again["developer_uid"], again["best_of"], again["generation_params"]["top_k"]) == ("developer", 2, 3)
    assert remote("developer")("check", tiny_model)["ok"]

    async def swept(request, run):
        report = {"decisions": [], "kept": [], "unranked": [], "judge_agreement": None, "warnings": []}
        report |= {"dry_run": True, "about_ratings": None}
        return RunStatus(state="success", failures={"battles": "no judge"}, report=report)

    airflow.run_status = swept
    assert remote("admin")("sweep", "--dry-run", code=1)["warnings"] == ["battles failed: no judge"]
    assert airflow.runs[-1].conf == {"dry_run": True}


def test_refusals_exit_2(yard, remote, airflow):
    submission = yard.live().submission_id
    for token, arguments, message in [
        ("s3cret", ["list"], "refused the token"),
        ("s3cret\nmore", ["list"], "character that no token has"),
        ("developer", ["teardown", submission], "may not act"),
        ("owner", ["show", f"{submission}/teardown"], "there is no submission"),
        ("owner", ["resubmit", submission, "--set", "temperature=NaN"], "temperature"),
        ("owner", ["logs", "nobody_v1"], "there is no submission"),
        ("admin", ["down"], "unset it first"),
    ]:
        error = remote(token)(*arguments, code=2)["error"]
        assert message in error
        assert "s3cret" not in error
    assert airflow.runs == []


def test_doctor_and_token(remote):
    assert remote("viewer")("doctor")["checks"][1] == {"name": "token", "ok": True, "detail": "viewer, a viewer"}
    assert remote("s3cret")("doctor", code=1)["checks"][0]["name"] == "token"
    assert remote("s3cret")("token") == {"token": "s3cret", "expires_at": None}


def test_a_platform_that_does_not_answer_exits_1(tmp_path):
    unreachable = Installation(tmp_path, url=f"http://127.0.0.1:{free_port()}", token="s3cret")
    assert "does not answer: nothing listens at its address. Check TILTYARD_URL" in unreachable("list", code=1)["error"]


def test_following_gives_up_after_a_long_outage(yard, url, airflow, monkeypatch):
    async def down(request, run):
        raise TransientError("Airflow is restarting")

    airflow.run_status, job = down, yard.admitted()
    monkeypatch.setattr(polling, "OUTAGE_SECONDS", 0.5)
    with pytest.raises(TransientError, match="restarting"):
        follow(Api(Session(url, "owner")), [Watch(job.record(), job.run)], until_scored=True)


def test_a_pause_of_the_command_is_no_outage(monkeypatch):
    moments, answers = [0], iter([False, TransientError("the connection was lost"), True])

    def look():
        if isinstance(answer := next(answers), Exception):
            moments.append(10 * polling.OUTAGE_SECONDS)
            raise answer
        return answer

    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: moments[-1], sleep=lambda seconds: None))
    polling.poll(look)
    assert next(answers, None) is None


def expire_tokens(airflow, after):
    """After so many requests. Only the token `admin` then works."""
    identify, requests = airflow.identify, itertools.count()

    async def until_expired(token):
        return await identify(token) if next(requests) < after or token == "admin" else None

    airflow.identify = until_expired


@pytest.mark.parametrize(
    ("wait", "advice"),
    [
        (lambda api, client, job: follow(api, [Watch(job.record(), job.run)], True), "tiltyard follow {id}"),
        (lambda api, client, job: act_and_follow(api, job.submission_id, Action.CANCEL), "tiltyard follow {id}"),
        (lambda api, client, job: api.await_success(job.run), "/dags/tiltyard_submission/runs/"),
        (lambda api, client, job: follow_votes(api, job.run), "/dags/tiltyard_submission/runs/"),
        (lambda api, client, job: client.wait(job.record()), "wait('{id}')"),
    ],
)
def test_a_token_that_expires_in_a_wait_says_that_the_work_goes_on(yard, url, airflow, monkeypatch, wait, advice):
    async def running(request, run):
        return RunStatus(state="running")

    airflow.run_status, job = running, yard.admitted()
    monkeypatch.setattr(polling, "POLL_SECONDS", 0)
    expire_tokens(airflow, after=3)
    with pytest.raises(InputError, match=r"has expired; get a new one .*\nThe work goes on") as refusal:
        wait(Api(Session(url, "owner")), Client(url, "owner"), job)
    assert advice.format(id=job.submission_id) in str(refusal.value)


def test_the_local_platforms_token_is_renewed(yard, url, airflow, monkeypatch):
    monkeypatch.setattr(AirflowHome, "password", lambda home: "s3cret")
    expire_tokens(airflow, after=0)
    api = LocalApi(yard.platform.settings, lambda platform: AirflowApi(url, "owner"))
    api.submit(yard.admitted().record().internal.request)
    assert [run.user for run in airflow.runs] == ["admin"]


def test_a_wait_for_scores_ends_when_the_local_platform_is_stopped(yard):
    job = yard.live()
    with pytest.raises(TiltyardError, match="was stopped"):
        follow(LocalApi(yard.platform.settings, start_platform), [Watch(job.record(), job.run)], until_scored=True)


@pytest.mark.parametrize("ending", ["", "/", "/tiltyard", "/tiltyard/", "/tiltyard/api", "/tiltyard/api/ "])
@pytest.mark.parametrize("root", ["http://tiltyard", "https://example.com:8443/airflow"])
def test_the_address_may_be_airflows_the_consoles_or_the_apis(root, ending):
    assert airflow_url(root + ending) == root


@pytest.mark.parametrize("given", ["example.com", "ftp://example.com", "http://me:s3cret@example.com", "http://a:b"])
def test_a_bad_address_is_refused_and_not_repeated(given):
    with pytest.raises(InputError, match="must be an address") as refusal:
        airflow_url(given)
    assert "s3cret" not in str(refusal.value)


def test_vote_takes_a_letter_a_battle_and_lets_no_reply_steer_the_terminal(yard, remote):
    conf = fill_queue(yard, 4).conf
    done = remote("viewer").command("vote", "--json", stdin="yes\nB\ns\nt\n", seconds=120)
    assert json.loads(done.stdout) == {"votes": 2} and votes(yard) == ["right", "tie"]
    assert "[red]text" in done.stderr and not any(
        each in done.stderr for each in ("\x1b", "\x07", conf["new"], conf["old"])
    )


def test_a_comparison_before_people_says_where_to_vote_and_how_far_it_is(yard, url, capsys):
    follow_votes(Api(Session(url, "owner")), fill_queue(yard, 3))
    printed = capsys.readouterr().err
    assert f"{url}/tiltyard/vote" in printed and "others must vote" in printed and "3 in the queue" in printed
