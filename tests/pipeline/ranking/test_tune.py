"""`tune`, with stand-ins for the models and the judge."""

import json

import pytest

from tests.pipeline.ranking.helpers import number_of, use_conversations
from tests.support.databases import on_sqlite
from tests.support.learned import add_version
from tiltyard.errors import InputError, RequestFailed, TransientError
from tiltyard.measurement.client import ServerClient
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.ranking import tune
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.records import submissions
from tiltyard.submission.chat import ChatAnswer
from tiltyard.submission.record import new_record
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import Assignment
from tiltyard.submission.search_space import variants_of


@pytest.fixture
def server(yard, monkeypatch):
    """Each replies with its system prompt or temperature, in a second a candidate. A `top_k` of 13 fails."""
    clock = [0]

    def chat(platform, url, conversation):
        name = url.rpartition("/")[2]
        [file] = [file for file in yard.platform.store.files("variants") if f"/{name}." in file.key]
        variant = json.loads(yard.platform.store.read(file.key))
        params, reply = variant["generation_params"], variant["system_prompt"]
        if params["top_k"] == 13:
            raise RequestFailed("the server answered 500")
        clock[0] += params["best_of"]
        return ChatAnswer(
            model_input="", model_output=reply or str(params["temperature"]), reward_input="", model_name=name
        )

    monkeypatch.setattr(tune, "reply_at", chat)
    monkeypatch.setattr(ServerClient, "hardware", lambda client: None)
    monkeypatch.setattr(tune, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))


def tuning(yard, start, **conf):
    return Job(yard.platform, yard.run("tune", {"submission_id": start.submission_id} | conf), start.submission_id)


@on_sqlite
def test_tune_submits_the_best_within_the_limit_and_leaves_no_other_behind(yard, field, ordered, server):
    before = yard.holdings()
    space = {"temperature": [2, 0.5, 0.2], "generation_params": {"best_of": [4, 16], "top_k": [40, 13]}}
    job = tuning(yard, field[0], space=space, battles=160, max_latency=10)
    tune.search(job)
    tune.remove_variants(yard.platform, job.run)
    assert yard.holdings() == before
    [submission] = tune.winner_to_submit(job)
    assert tune.winner_to_submit(job) == [submission]

    with yard.platform.db.read() as db:
        *_, winner = submissions.find(db)
    params = winner.generation_params
    assert (params.temperature, params.best_of, params.top_k, winner.developer_uid) == (0.2, 4, 40, "owner")
    found = tune.stored_result(yard.platform, job.run)
    assert (found.winner, found.battles, len(found.variants)) == (winner.submission_id, 160, 13) and found.low > 0
    outcomes = " ".join(each.outcome for each in found.variants)
    assert (outcomes.count("above the limit of 10 s"), outcomes.count("it failed 2 requests")) == (3, 6)


@on_sqlite
def test_tune_searches_system_prompts_and_its_winner_keeps_the_starts_defaults(yard, field, ordered, server):
    yard.configure(request_defaults={"generation_params": {"top_k": 7}})
    tune.search(job := tuning(yard, field[0], space={"system_prompt": ["0.1", "2", None]}, battles=60))
    tune.winner_to_submit(job)
    with yard.platform.db.read() as db:
        *_, winner = submissions.find(db)
    assert (winner.system_prompt, winner.generation_params.top_k) == ("0.1", 40)
    assert len(tune.stored_result(yard.platform, job.run).variants) == 3


@on_sqlite
def test_the_winner_keeps_the_version_of_the_learned_reward_that_it_was_tuned_with(yard, field, ordered, server):
    first, start = add_version(yard.platform, yard.model, 1), yard.live(reward_repo="learned", best_of=2)
    add_version(yard.platform, yard.model, 2)
    tune.search(job := tuning(yard, start, space={"temperature": 0.2}, battles=16))
    tune.winner_to_submit(job)
    with yard.platform.db.read() as db:
        assert submissions.find(db)[-1].reward_repo == first


@on_sqlite
def test_without_a_limit_tune_keeps_to_the_latency_that_a_comparison_would_pass(yard, field, ordered, server):
    tune.search(job := tuning(yard, field[0], space={"temperature": [0.2], "best_of": [1, 8]}, battles=80))
    found = tune.stored_result(yard.platform, job.run)
    assert found.settings == {"temperature": 0.2, "best_of": 1} and found.judge == "ordered"
    assert "its median latency is above the limit of 1.5 s" in {each.outcome for each in found.variants}


@on_sqlite
def test_tunes_final_is_on_conversations_that_the_search_never_saw_and_counts_each_once(
    yard, field, ordered, server, monkeypatch
):
    use_conversations(yard, 4)
    asked, prefer = [], ordered.prefer
    monkeypatch.setattr(ordered, "prefer", lambda *case: asked.append(number_of(case[0])) or prefer(*case))
    tune.search(job := tuning(yard, field[0], space={"temperature": 0.2}, battles=160))
    found = tune.stored_result(yard.platform, job.run)
    assert len(set(asked[:-20])) == len(set(asked[-20:])) == 2 and len(set(asked)) == 4
    assert found.low < 0 < found.gain and "on 2 fresh conversations, which do not show" in found.notes[0]


@on_sqlite
def test_the_start_stays_if_nothing_beats_it_and_reconcile_cleans_up_after_a_lost_run(yard, field, ordered, server):
    before, job = yard.holdings(), tuning(yard, field[0], space='{"temperature": [1, 1.5]}')
    ordered.verdicts = 5
    with pytest.raises(TransientError, match="battles got no vote: the judge is down"):
        tune.search(job)
    assert yard.holdings() != before
    Reconciler(yard.platform, lambda run: False).repair()
    assert yard.holdings() == before

    ordered.verdicts = 10_000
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
