from datetime import datetime

import pytest

from tiltyard.submission.names import id_stem, size_label
from tiltyard.submission.record import new_record
from tiltyard.submission.request import SubmissionRequest, parse_request
from tiltyard.submission.runs import Assignment

DERIVED = [
    "best_of",
    "max_input_tokens",
    "max_output_tokens",
    "model_group",
    "model_size",
    "display_name",
    "language_model",
    "reward_model",
    "us_pacific_date",
    "win_ratio",
    "ranking_group",
    "generation_params",
    "formatter",
    "reward_formatter",
]


def request_of(page):
    return parse_request({key: page[key] for key in SubmissionRequest.model_fields if key in page})


@pytest.mark.parametrize("index", range(5))
def test_published_settings_are_accepted_and_derived_fields_match(published, index):
    page = published[index]["record"]
    rollout = Assignment(dag_id="d", run_id="r", since=datetime.fromisoformat(page["timestamp"]))
    record = new_record(page["submission_id"], request_of(page), rollout, "someone").replace(
        model_num_parameters=int(page["model_num_parameters"]),
        num_battles=page["num_battles"],
        num_wins=page["num_wins"],
    )
    expected = {key: page[key] for key in DERIVED if key in page}
    assert {key: record.public()[key] for key in expected} == expected


def test_the_published_2025_ids(published):
    pages = [entry["record"] for entry in published if entry["record"]["timestamp"].startswith("2025")]
    assert len(pages) == 3
    assert [id_stem(request_of(page)) for page in pages] == [
        page["submission_id"].rpartition("_v")[0] for page in pages
    ]


@pytest.mark.parametrize(
    ("repo", "stem"),
    [("Org/My_Model.v2", "org-my-model-v2"), ("/data/_My Model/", "my-model"), ("s3://b/m", "m"), ("/模型", "model")],
)
def test_ids_are_safe_on_a_command_line(repo, stem):
    assert id_stem(parse_request({"model_repo": repo})) == stem


@pytest.mark.parametrize(("count", "label"), [(94_000, "94K"), (134_515_008, "135M"), (999_900_000, "1B")])
def test_sizes(count, label):
    assert size_label(count) == label
