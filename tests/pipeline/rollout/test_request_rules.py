import pytest

from tests.pipeline.rollout.test_quantize import quantize
from tests.support.chat_templates import chat_model
from tiltyard.pipeline.rollout.admit import check_request
from tiltyard.submission.request import parse_request


def check(yard, **fields):
    return check_request(yard.platform, parse_request({"model_repo": str(yard.model)} | fields))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"best_of": 64, "max_output_tokens": 512}, "Lower best_of to 32"),
        ({"max_input_tokens": 4000}, "2048"),
        ({"formatter": "chat_template"}, "the model has no chat template"),
    ],
)
def test_what_the_server_would_refuse_is_refused_first(yard, fields, cause):
    [problem] = check(yard, **fields).problems
    assert cause in problem


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"formatter": "chatml", "max_output_tokens": 1024}, "a chat template of its own, which is not used"),
        ({"formatter": "chat_template", "max_output_tokens": 512}, "it will not be ranked"),
    ],
)
def test_the_check_and_the_record_warn_alike(yard, tmp_path, fields, warning):
    yard.model = chat_model(tmp_path / "chat", "llama")
    yard.configure(ranked_output_tokens=1024)
    [checked] = check(yard, **fields).warnings
    assert warning in checked and yard.admitted(**fields).record().warnings == [checked]
    assert check(yard).warnings == []


def test_random_weights_are_warned_of(yard):
    job = yard.admitted()
    assert job.record().warnings == []
    quantize(yard, job)
    [warning] = job.record().warnings
    assert warning.startswith("it probably writes gibberish")
