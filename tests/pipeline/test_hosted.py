"""A provider's model as a submission."""

import json

import pytest

from tests.support.databases import on_sqlite
from tests.support.gateways import all_rows
from tests.support.provider import HOSTED, KEY, KEY_VARIABLE, refusal, whole
from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.forecast import forecast
from tiltyard.pipeline.scores import profiling
from tiltyard.records import listing
from tiltyard.settings import load_settings
from tiltyard.submission.defaults import read_defaults
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import Run


def test_it_takes_no_room_and_its_stress_check_is_counted_and_names_what_the_provider_lacks(yard, provider):
    job = yard.deployed(**HOSTED, top_k=20)
    going_live.stress_check(job)
    record = yard.go_live(job).record()
    assert (record.status, record.language_model, yard.holdings()) == ("deployed", "acme:chat-1", (0, 0, 0))
    assert record.warnings == ["it is asked without top_k, which its provider refuses"]
    assert dict(record.provider_usage) == {
        **{"requests": 5, "prompt_tokens": 35, "completion_tokens": 15, "uncounted_requests": 0}
    }
    [batch] = listing.json_batches(yard.platform.db, listing.Query())
    assert json.loads(batch[job.submission_id]) == record.public()
    assert KEY not in all_rows(yard.platform)

    yard.act(job, "deactivate")
    assert yard.go_live(yard.act(job, "redeploy")).record().status == "deployed"
    with pytest.raises(InputError, match="its provider serves it"):
        yard.act(job, "scale", replicas=2)


@on_sqlite
def test_a_wrong_model_fails_its_stress_check_with_the_providers_words(yard, provider):
    provider.rule = lambda body: refusal(404, "The model `chat-1` does not exist")
    with pytest.raises(TiltyardError, match="404: The model `chat-1` does not exist"):
        going_live.stress_check(yard.deployed(**HOSTED))


@on_sqlite
def test_only_a_provider_of_the_settings_is_admitted(yard, provider, monkeypatch):
    assert forecast(yard.platform, parse_request(HOSTED), "owner").ok
    elsewhere = HOSTED | {"provider": provider.url}
    assert forecast(yard.platform, parse_request(elsewhere), "owner").problems[0].endswith("it has acme")
    with pytest.raises(InputError, match="has no provider"):
        yard.admitted(**elsewhere)
    members = [yard.live(**HOSTED).submission_id for _ in range(2)]
    with pytest.raises(InputError, match="cannot be in a reward_blend"):
        yard.admitted(submission_type="reward_blend", submissions=members)
    monkeypatch.setenv(KEY_VARIABLE, " ")
    with pytest.raises(InputError, match=f"{KEY_VARIABLE}, which holds the provider's key, is not set"):
        yard.admitted(**HOSTED)
    assert provider.seen == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"provider_model": None}, "go together"),
        ({"provider": None, "model_repo": "a/b"}, "go together"),
        ({"base_url": "http://127.0.0.1:9"}, "did you mean 'provider'"),
        *(
            ({name: value}, f"cannot set {name}")
            for name, value in {
                **{"model_repo": "a/b", "quantization": "fp8", "dedicated": True, "reward_repo": "a/b"},
                **{"best_of": 4, "max_input_tokens": 512, "formatter": "pygmalion"},
            }.items()
        ),
    ],
)
def test_what_would_have_no_effect_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        parse_request(HOSTED | fields)


@on_sqlite
def test_it_gets_those_of_the_platforms_defaults_that_suit_it(yard, provider):
    defaults = {"best_of": 8, "formatter": "pygmalion", "quantization": "fp8", "max_output_tokens": 64, "top_p": 0.9}
    yard.configure(request_defaults=read_defaults(defaults))
    record = yard.live(**HOSTED, chat_template_kwargs={"reasoning_effort": "low"}).record()
    assert record.provider_options == {"top_p": 0.9, "max_tokens": 64, "reasoning_effort": "low"}
    assert (record.best_of, record.generation_params.top_k, record.generation_params.stopping_words) == (1, 0, [])


@on_sqlite
def test_it_is_profiled_only_on_request(yard, provider):
    job = yard.live(**HOSTED)
    conf, assigned = {"submission_id": job.submission_id}, job.record().scores["profiling"].run
    assert not profiling.begin(yard.platform, Run(dag_id=assigned.dag_id, run_id=assigned.run_id, conf=conf))
    assert "only on request" in job.record().profiling_cause
    restarted = Reconciler(yard.platform, lambda run: False).restart_scores()
    assert ([each["trigger_dag_id"] for each in restarted], provider.seen) == (["tiltyard_family_friendly"], [])

    def counting(body):
        words = len(body["messages"][0]["content"].split())
        return whole(content="Once", usage={"prompt_tokens": words + 20, "completion_tokens": body["max_tokens"] - 1})

    provider.rule, run = counting, yard.run("profiling", conf)
    assert profiling.begin(yard.platform, run) and profiling.begin(yard.platform, run)
    asked = Job(yard.platform, run, job.submission_id)
    profiling.record_profile(asked, profiling.measure(asked))
    record = job.record()
    assert [level.batch_size for level in record.latencies] == [1, 2, 3]
    assert record.measured_on == "the hardware of acme, 128 tokens in and 15 out"
    assert len(provider.seen[-1]["messages"][0]["content"].split()) + 20 == 128
    assert record.provider_usage.requests == len(provider.seen) == record.profile_requests + 1


@pytest.mark.parametrize(
    "table",
    [
        f'base_url = "https://h/v1"\napi_key = "{KEY}"',
        f'base_url = "https://h/v1"\napi_key_env = "{KEY}"',
        f'base_url = "https://me:{KEY}@h/v1"',
        f'base_url = "{KEY}"',
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_quoted(tmp_path, monkeypatch, table):
    monkeypatch.setenv("TILTYARD_HOME", str(tmp_path))
    (tmp_path / "tiltyard.toml").write_text(f"[providers.acme]\n{table}\n")
    with pytest.raises(InputError, match=r"providers\.acme") as raised:
        load_settings()
    assert KEY not in str(raised.value)
