"""`compare` and `tune`, with stand-ins for the models and the judge."""

import json

import pytest

from tests.pipeline.arena.helpers import CLEAR_ORDER, OrderedJudge
from tests.support.gateways import move_alias
from tests.support.results import MEASURED
from tiltyard.errors import InputError, TransientError
from tiltyard.measurement.client import RequestFailed, ServerClient
from tiltyard.pipeline.arena import compare, judged_battles, judged_fights, trials, tune
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.records import submissions
from tiltyard.submission.chat import ChatAnswer
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.record import new_record
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import Assignment
from tiltyard.submission.scores.measurements import LatencyLevel, Workload
from tiltyard.submission.search_space import variants_of


@pytest.fixture
def judge(monkeypatch):
    monkeypatch.setattr(judged_battles, "load_battle_judge", lambda platform: found)
    return (found := OrderedJudge(verdicts=10_000))


def compared(yard, new, old, **conf):
    if compare.needs_judge(yard.platform, run := yard.run("compare", {"new": new, "old": old} | conf)):
        compare.fight(yard.platform, run)
    return compare.report(yard.platform, run)


def change(job, **fields):
    with job.platform.db.write() as db:
        submissions.save(db, job.record().replace(**fields))


def test_a_comparison_stops_early_and_gates_a_promotion(yard, field, judge):
    move_alias(yard, "promote", "middle")
    better, worse = compared(yard, "best", "production"), compared(yard, "worst", "production")
    assert (better.verdict, worse.verdict, better.battles, worse.losses) == ("better", "worse", 16, 16)
    assert {(each.winner, each.new_reply) for each in better.examples} == {("new", field[0].submission_id)}
    assert compared(yard, "best", "worst", battles=3).verdict == "undecided"
    with pytest.raises(InputError, match="their latest comparison gave worse"):
        move_alias(yard, "promote", "worst", if_compared=True)
    move_alias(yard, "promote", "best", if_compared=True)


def test_stored_votes_decide_without_a_judge_and_a_clearly_worse_score_fails(yard, field, vote):
    best, middle, _ = field
    yard.configure(battle_judge="")
    with pytest.raises(InputError, match=r"Set battle_judge to a reward model.*with 0 battles"):
        compared(yard, "best", "middle")
    assert (compared(yard, "best", "middle", battles=0).verdict, compared(yard, "best", "middle", battles=0).gap) == (
        "undecided",
        None,
    )
    vote("best,middle,left\nbest,middle,right\n" * 2000)
    found = compared(yard, "best", "middle", battles=0)
    assert (found.verdict, found.wins, round(found.gap)) == ("no_worse", 2000, 0) and "not compared" in found.reasons[1]

    for high, seconds, verdict in ((0.85, 2.5, "no_worse"), (0.7, 2.5, "worse"), (0.85, 4, "worse")):
        for job, score, latency in ((best, (0.6, 0.5, high), seconds), (middle, (0.9, 0.8, 0.95), 2)):
            level = LatencyLevel(batch_size=1, throughput=1, latency_mean=latency, latency_p50=1, latency_p90=1)
            names = ("family_friendly_score", "family_friendly_low", "family_friendly_high")
            change(job, latencies=[level], **dict(zip(names, score, strict=True)))
        assert compared(yard, "best", "middle", battles=0).verdict == verdict


def test_a_reward_model_never_judges_its_own_picks(yard, field, judge):
    change(field[0], resolved_reward_model="stand-in", generation_params=GenerationParams(best_of=8))
    with pytest.raises(InputError, match="cannot judge them too"):
        compared(yard, "best", "middle")
    with pytest.raises(InputError, match="cannot judge them too"):
        tune.check(yard.platform, yard.run("tune", {"submission_id": "best", "space": {"top_k": [5]}}))
    judged_battles.fight_rounds(yard.platform, yard.run("battles", {}), 16)
    assert [bool(job.record().ratings) for job in field] == [False, True, True]


def test_only_a_greedy_reply_is_used_again(yard, field, judge, monkeypatch, tmp_path):
    (tmp_path / "own.jsonl").write_text('{"messages": [{"role": "user", "content": "Our own question"}]}')
    yard.configure(conversations_file=tmp_path / "own.jsonl")
    greedy, asked, chat = yard.live(temperature=0).submission_id, [], judged_fights.chat
    monkeypatch.setattr(judged_fights, "chat", lambda *given: asked.append(given[1]) or chat(*given))
    found = compared(yard, "best", greedy)
    assert (asked.count(greedy), len(asked), found.examples[0].message) == (1, 1 + found.battles, "Our own question")


@pytest.fixture
def server(yard, monkeypatch):
    """Each replies with its system prompt or temperature, in a second a candidate. A `top_k` of 13 fails."""
    clock = [0]

    def chat(client, conversation):
        name = client._http.base_url.path.split("/")[-2]
        [file] = [file for file in yard.platform.store.files("variants") if f"/{name}." in file.key]
        variant = json.loads(yard.platform.store.read(file.key))
        params, reply = variant["generation_params"], variant["system_prompt"]
        if params["top_k"] == 13:
            raise RequestFailed("the server answered 500")
        clock[0] += params["best_of"]
        return ChatAnswer(
            model_input="", model_output=reply or str(params["temperature"]), reward_input="", model_name=name
        )

    monkeypatch.setattr(ServerClient, "chat", chat)
    monkeypatch.setattr(ServerClient, "hardware", lambda client: None)
    monkeypatch.setattr(trials, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))


def tuning(yard, start, **conf):
    return Job(yard.platform, yard.run("tune", {"submission_id": start.submission_id} | conf), start.submission_id)


def test_tune_submits_the_best_within_the_limit_and_leaves_no_other_behind(yard, field, judge, server):
    before = yard.holdings()
    space = {"temperature": [2, 0.5, 0.2], "generation_params": {"best_of": [4, 16], "top_k": [40, 13]}}
    job = tuning(yard, field[0], space=space, battles=160, max_latency=10)
    tune.search(job)
    trials.remove(yard.platform, job.run)
    assert yard.holdings() == before
    [submission] = tune.winner_to_submit(job)
    assert tune.winner_to_submit(job) == [submission]

    with yard.platform.db.read() as db:
        *_, winner = submissions.find(db)
    params = winner.generation_params
    assert (params.temperature, params.best_of, params.top_k, winner.developer_uid) == (0.2, 4, 40, "owner")
    found = tune._result(yard.platform, job.run)
    assert (found.winner, found.battles, len(found.variants)) == (winner.submission_id, 160, 13) and found.low > 0
    outcomes = " ".join(each.outcome for each in found.variants)
    assert (outcomes.count("above the limit of 10 s"), outcomes.count("it failed 2 requests")) == (3, 6)


def test_tune_searches_system_prompts_and_its_winner_keeps_the_starts_defaults(yard, field, judge, server):
    yard.configure(request_defaults={"generation_params": {"top_k": 7}})
    tune.search(job := tuning(yard, field[0], space={"system_prompt": ["0.1", "2", None]}, battles=60))
    tune.winner_to_submit(job)
    with yard.platform.db.read() as db:
        *_, winner = submissions.find(db)
    assert (winner.system_prompt, winner.generation_params.top_k) == ("0.1", 40)
    assert len(tune._result(yard.platform, job.run).variants) == 3


def test_latencies_of_unlike_workloads_are_not_compared(yard, field, vote):
    vote(CLEAR_ORDER)
    for tokens, verdict in ((64, "worse"), (1024, "better")):
        for job, seconds, length in ((field[0], 9, tokens), (field[1], 1, 64)):
            level = LatencyLevel(batch_size=1, throughput=1, latency_mean=seconds, latency_p50=1, latency_p90=1)
            workload = Workload(input_tokens=1024, output_tokens=length, best_of=1)
            change(job, latencies=[level], hardware=MEASURED.profile.hardware, profile_workload=workload)
        assert compared(yard, "best", "middle", battles=0).verdict == verdict


def test_the_start_stays_if_nothing_beats_it_and_reconcile_cleans_up_after_a_lost_run(yard, field, judge, server):
    before, job = yard.holdings(), tuning(yard, field[0], space='{"temperature": [1, 1.5]}')
    judge.verdicts = 5
    with pytest.raises(TransientError, match="no battle finished"):
        tune.search(job)
    assert yard.holdings() != before
    Reconciler(yard.platform, lambda run: False).repair()
    assert yard.holdings() == before

    judge.verdicts = 10_000
    tune.search(job := tuning(yard, field[0], space={"temperature": 1.5}, battles=16))
    assert tune.winner_to_submit(job) == [] and tune.report(yard.platform, job.run).winner == field[0].submission_id


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ({"temprature": [1]}, "did you mean 'temperature'"),
        ({"quantization": ["none"]}, "unknown sampling setting or format 'quantization'"),
        ({"temperature": [-1]}, "not a valid request"),
        ({"temperature": []}, "no value"),
        ({"temperature": [1]}, "nothing but the submission's own"),
        ({"top_k": list(range(9)), "best_of": list(range(1, 9))}, "72 combinations"),
        ("[1]", "gives each setting a list"),
    ],
)
def test_a_bad_space_is_refused(space, cause):
    start = new_record("m_v1", parse_request({"model_repo": "org/model"}), Assignment(dag_id="d", run_id="r"), "owner")
    with pytest.raises(InputError, match=cause):
        variants_of(start, space)
