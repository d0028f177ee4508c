"""What the commands print for people."""

import re
import socket
from importlib.metadata import version

import httpx
import pytest
import typer
from rich.console import Console
from typer.main import get_command
from typer.testing import CliRunner

from tests.support.waiting import free_port
from tiltyard.api_client.api import Api, SubmissionRun
from tiltyard.cli import cards, follow, output, tables
from tiltyard.cli.app import app
from tiltyard.cli.commands.submit import may_move, moves
from tiltyard.cli.follow import Watch
from tiltyard.cli.help import GROUPS, complete_key, set_keys
from tiltyard.errors import cause_in_words
from tiltyard.submission.record import new_record
from tiltyard.submission.request import REQUEST_KEYS, parse_request
from tiltyard.submission.runs import Assignment
from tiltyard.submission.scores.measurements import Hardware, LatencyLevel, Workload
from tiltyard.submission.status import Action, ScoreStatus, Status
from tiltyard.submission.votes.style import StyleControlled

LONG_ID = "huggingfacetb-smollm2-1_47351_v1"


def record(submission_id=LONG_ID, conf=None, run_id="run", **facts):
    request = parse_request({"model_repo": "org/model"} | (conf or {}))
    return new_record(submission_id, request, Assignment(dag_id="", run_id=run_id), "owner").replace(**facts)


def measured(**facts):
    return record(
        conf={"model_name": "My second fine-tune, on more data"},
        status=Status.DEPLOYED,
        latencies=[LatencyLevel.model_construct(**LEVEL)],
        profile_workload=Workload.model_construct(input_tokens=128, output_tokens=16, best_of=8),
        hardware=HARDWARE,
        family_friendly_score=1.0,
        family_friendly_standard_error=0.0,
        family_friendly_low=0.83,
        family_friendly_high=1.0,
        **facts,
    )


LEVEL = {"batch_size": 3, "throughput": 1.59, "latency_mean": 1.88, "latency_p50": 1.88, "latency_p90": 1.89}
HARDWARE = Hardware(engine="transformers", processor="EPYC", cores=2, gpu_counts={})


def printed(renderable):
    """On 80 columns, with wrapped lines joined again."""
    console = Console(width=80)
    with console.capture() as captured:
        console.print(renderable)
    return " ".join(captured.get().replace("│", " ").split())


def test_the_list_has_names_and_a_reason_for_each_gap():
    failed = record("a_v1", status=Status.FAILED, failure_reason="admit: no weights")
    unscored = record("b_v1", status=Status.DEPLOYED).with_score(
        "profiling", status=ScoreStatus.FAILED, cause="no room"
    )
    text = printed(tables.listing([measured(), failed, unscored]))
    assert f"{LONG_ID} deployed - 1.59 at 1.9 s 1.00 My second fine-tune, on more data" in text
    assert "128 tokens in and 16 out" in text
    assert "a_v1: Failed: admit: no weights" in text
    assert "b_v1: No Req/s: failed: no room" in text
    assert "b_v1: No Friendly: pending" in text


def test_the_leaderboard_has_names_and_says_why_a_model_has_no_rank():
    rating = {"celo_rating": 1114, "celo_rating_low": 1010, "celo_rating_high": 1218, "ineligible_reason": None}
    others = [record(f"b_v{number}", status=Status.DEPLOYED) for number in range(5)]
    text = printed(tables.leaderboard([measured(**rating), *others]))
    assert {LONG_ID, "fine-tune,", "1114", "1218)", "deployed"} <= set(text.split())
    assert "b_v0, b_v1, b_v2 and 2 more: Not ranked: it has no battles" in text


def test_the_leaderboard_and_the_card_have_the_rating_with_the_same_style():
    rating = {"celo_rating": 1114, "celo_rating_low": 1010, "celo_rating_high": 1218, "ineligible_reason": None}
    styled = measured(**rating, style_controlled=StyleControlled(points=1050, low=940, high=1160, battles=9))
    text = printed(tables.leaderboard([styled, record("b_v1", status=Status.DEPLOYED)]))
    assert {"1050", "1160)"} <= set(text.split()) and "b_v1: Same style is unknown, as no rated battle" in text
    assert "Same style 1050 (940 to 1160)" in printed(cards.card(styled))
    assert "Same style" not in printed(tables.leaderboard([measured(**rating)]))


def test_the_card_has_the_settings_only_the_interval_and_the_throughputs_workload():
    text = printed(cards.card(measured(throughput_3p7s=1.7)))
    assert "1.00 (95% interval 0.83 to 1.00)" in text
    assert "1.7 requests/s at a mean latency of 3.7 s, for 128 tokens in and 8 x 16 out" in text
    assert "temperature=1.0" in text and "±" not in text


def test_a_dry_runs_card_has_what_was_set_and_nothing_pending():
    conf = {"formatter": "chatml", "bot_template": "{message}\n", "stopping_words": "<You>", "quantization": "q4"}
    text = printed(cards.card(record(conf=conf, run_id=cards.DRY_RUN)))
    assert r'Format chatml, with bot_template="{message}\n"' in text
    assert 'stopping_words=["<You>"]' in text and "Quantization w4a16" in text
    assert "pending" not in text


def test_a_resubmission_says_when_its_repo_has_moved():
    first = record("a_v1", model_architecture="Llama", revision="a" * 40)
    again = first.replace(submission_id="a_v2", revision="b" * 40)
    [warning] = moves(first, again, {"top_k": 1})
    assert warning.startswith("org/model has changed") and warning.endswith(f"--set revision={'a' * 40}")
    assert not [*moves(first, first, {}), *moves(first, again, {"revision": "v2"}), *moves(first, record("a_v2"), {})]
    assert "takes the repo as it is now" in may_move(first, record("a_v2"), {})
    assert may_move(first, record("a_v2", {"revision": "v2"}), {"revision": "v2"}) is None


class InterruptedApi(Api):
    """Ctrl-C arrives as a command looks at its run."""

    RUN = SubmissionRun(dag_id="tiltyard_lifecycle", run_id="run", submission_id=LONG_ID)

    def __init__(self, status):
        self.record = lambda name: record(status=status)
        self.record_and_log = lambda name: (record(status=status), [])
        self.start = lambda route, conf: self.RUN
        self.run_page = lambda run: "http://airflow/run"

    def require_running(self):
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("status", "wait", "advice"),
    [
        ("pending", lambda api: follow.follow(api, [Watch(api.record(LONG_ID), api.RUN)], True), f"cancel {LONG_ID}"),
        ("pending", lambda api: follow.follow(api, [Watch(api.record(LONG_ID))], False), f"cancel {LONG_ID}"),
        ("deployed", lambda api: follow.follow(api, [Watch(api.record(LONG_ID))], True), f"follow {LONG_ID}"),
        ("deployed", lambda api: follow.act_and_follow(api, LONG_ID, Action.TEARDOWN), "http://airflow/run"),
        ("deployed", lambda api: follow.await_success(api, api.RUN), "http://airflow/run"),
    ],
)
def test_ctrl_c_says_that_the_work_goes_on_and_how_to_follow_or_cancel_it(status, wait, advice, capsys, monkeypatch):
    monkeypatch.setattr(output, "wants_json", True)
    with pytest.raises(typer.Exit) as ended:
        wait(InterruptedApi(Status(status)))
    said = capsys.readouterr()
    assert ended.value.exit_code == 130
    assert said.err.startswith("Interrupted, but the work goes on") and said.err.strip().endswith(advice)
    assert said.out.startswith('{"error": "Interrupted')


def test_the_help_has_every_command_in_a_group_and_every_key():
    assert {name for names in GROUPS.values() for name in names} == get_command(app).commands.keys()
    listed = set(", ".join(set_keys()).replace(".NAME", "").split(", "))
    spelt_otherwise = {"generation_params", "chat_template_enabled", "reward_chat_template"}
    assert {key for key in REQUEST_KEYS if not {key, key.removeprefix("reward_")} & listed} == spelt_otherwise
    for words in ([], ["submit"], ["resubmit"], ["check"]):
        text = CliRunner().invoke(app, [*words, "--help"]).output
        assert "max_output_tokens" in text and "tiltyard resubmit ID --set" in text
        assert words or all(title in text for title in GROUPS)


def test_the_version_and_completion():
    assert CliRunner().invoke(app, ["--version"]).output == f"tiltyard {version('tiltyard')}\n"
    shell = {"_TILTYARD_COMPLETE": "complete_bash", "COMP_WORDS": "tiltyard submit --set top_", "COMP_CWORD": "3"}
    assert CliRunner().invoke(app, env=shell, prog_name="tiltyard").output.split() == ["top_p=", "top_k="]
    assert complete_key("formatter=ll") == ["formatter=llama3"]


def test_a_system_error_is_given_in_words(tmp_path):
    with pytest.raises(httpx.ConnectError) as refused:
        httpx.get(f"http://127.0.0.1:{free_port()}", trust_env=False)
    assert cause_in_words(refused.value) == "nothing listens at its address"
    assert cause_in_words(socket.gaierror(socket.EAI_NONAME, "Name not known")) == "its host name is not known"
    assert cause_in_words(httpx.ReadTimeout("")) == "it took too long"
    with pytest.raises(OSError) as absent:
        (tmp_path / "absent").read_text()
    assert re.fullmatch("No such file or directory: '.*absent'", cause_in_words(absent.value))
