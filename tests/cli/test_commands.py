"""The commands that need no Airflow."""

import json
import subprocess
import sys

import pytest
from rich.console import Console

from tests.support.installation import Installation
from tiltyard.cli import tables
from tiltyard.cli.output import plain
from tiltyard.cli.request_input import MAX_VARIANTS, read_request_file
from tiltyard.errors import InputError


@pytest.fixture
def tiltyard(tmp_path):
    return Installation(tmp_path / "home")


def test_a_dry_run_resolves_the_request_and_touches_nothing(tiltyard):
    record = tiltyard("submit", "Org/Model", "--set", "formatter=chatml", "--set", "top_k=5", "--dry-run")
    assert (record["submission_id"], record["generation_params"]["top_k"]) == ("org-model_v1", 5)
    assert record["formatter"]["memory_template"].startswith("<|im_start|>")
    assert not tiltyard.home.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["submit", "org/model", "--set", "temprature=1"], "did you mean 'temperature'"),
        (["submit", "org/model", "--set", "best_of=99"], "at most 64"),
        (["submit", "--file", "absent.yaml"], "absent.yaml"),
        (["submit", "org/model", "--wait", "forever"], "'forever' is not one of"),
        (["show"], "Missing argument"),
        (["teardown", "nobody_v1"], "there is no submission 'nobody_v1'"),
    ],
)
def test_bad_input_exits_2_with_a_message(tiltyard, arguments, message):
    assert message in tiltyard(*arguments, code=2)["error"]
    assert tiltyard.processes() == []


def test_check(tiltyard, tiny_model, tmp_path):
    assert tiltyard("check", tiny_model)["model_architecture"] == "LlamaForCausalLM"
    assert tiltyard("check", tmp_path / "absent", code=2)["ok"] is False


def test_judge(tmp_path, tiny_judge):
    rows = [
        '{"text": "Hello", "family_friendly": false}',
        "",
        '{"text": "", "family_friendly": "True"}',
        '{"text": "a", "context": "b"}',
    ]
    (texts := tmp_path / "texts.jsonl").write_text("\n".join(rows))
    report = Installation(tmp_path, family_friendly_judge=tiny_judge)("judge", texts)
    assert [item["score"] == 1 for item in report["items"]] == [False, True, False]
    assert (report["labelled"], report["auc"]) == (2, 1)
    assert report["items"][0]["score"] < report["suggested_threshold"] < 1


def test_doctor_names_a_broken_notifier_or_conversations_file(tmp_path, tiny_reward):
    def failures(notifier, chat, code):
        (tmp_path / "chats.jsonl").write_text(chat)
        settings = {"notifier": notifier, "notifier_arguments": "{}", "conversations_file": "chats.jsonl"}
        tiltyard = Installation(tmp_path, default_reward_repo=tiny_reward, **settings)
        return {check["name"]: check["detail"] for check in tiltyard("doctor", code=code)["checks"] if not check["ok"]}

    found = failures("airflow.providers.absent.Notifier", "not JSON", code=1)
    assert "is its provider installed?" in found["notifier"]
    assert "line 1" in found["conversations"]
    chat = '{"chat_history": [{"sender": "user", "message": "Hi"}]}'
    assert failures("airflow.sdk.BaseNotifier", chat, code=0) == {}


REQUEST = {"model_repo": "org/model", "model_name": "Zoë", "generation_params": {"top_k": 5, "best_of": 2}}
YAML = "model_repo: org/model\r\nmodel_name: Zoë\r\ngeneration_params:\r\n  top_k: 5\r\n  best_of: 2\r\n"


@pytest.mark.parametrize("content", [json.dumps(REQUEST, indent="\t").encode("utf-8-sig"), YAML.encode("utf-16")])
def test_the_command_line_wins_over_the_file(tmp_path, content):
    (file := tmp_path / "request").write_bytes(content)
    request = read_request_file(
        file, "org/other", ["generation_params.top_k=7", r"bot_template={message}\n", "revision=1"]
    )
    assert (request.model_repo, request.model_name, request.revision) == ("org/other", "Zoë", "1")
    assert (request.generation_params.top_k, request.generation_params.best_of) == (7, 2)
    assert request.formatter.bot_template == "{message}\n"


@pytest.mark.parametrize("text", ["top_k: 1\ntop_k: 2", '{"top_k": 1, "top_k": 2}'])
def test_a_repeated_key_is_refused(tmp_path, text):
    (file := tmp_path / "request").write_text(text)
    with pytest.raises(InputError, match="appears twice"):
        read_request_file(file, "org/model", [])


VARIANTS = """
model_repo: org/model
formatter: chatml
generation_params: {temperature: 0.5, best_of: 2}
variants:
  - {}
  - {temperature: 0.9, top_k: 3}
  - {model_repo: org/other, formatter: vicuna}
"""


def test_variants_edit_the_request_and_the_command_line_edits_them_all(tiltyard, tmp_path):
    (file := tmp_path / "variants.yaml").write_text(VARIANTS)
    records = tiltyard("submit", "--file", file, "--set", "top_k=7", "--dry-run")
    assert [record["submission_id"] for record in records] == ["org-model_v1", "org-model_v2", "org-other_v1"]
    sampling = [[record["generation_params"][key] for key in ("temperature", "best_of", "top_k")] for record in records]
    assert sampling == [[0.5, 2, 7], [0.9, 2, 7], [0.5, 2, 7]]
    assert [record["formatter"]["memory_template"][:3] for record in records] == ["<|i", "<|i", "###"]


def test_a_list_of_requests_takes_the_repo_from_the_command_line(tmp_path):
    (file := tmp_path / "list.json").write_text('[{"best_of": 1}, {"best_of": 2, "model_repo": "org/other"}]')
    requests = read_request_file(file, "org/model", [])
    assert [(each.model_repo, each.generation_params.best_of) for each in requests] == [
        ("org/model", 1),
        ("org/model", 2),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "at least one"),
        ({"variants": {"top_k": 1}}, "must be a list"),
        ([{}, "warm"], "variant 2: expected an object"),
        ([{}, {}, {"best_of": 99}], "variant 3: best_of"),
        ([{}] * (MAX_VARIANTS + 1), f"the limit is {MAX_VARIANTS}"),
    ],
)
def test_bad_variants_are_refused(tmp_path, content, message):
    (file := tmp_path / "variants.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        read_request_file(file, "org/model", [])


def test_start_up_imports_nothing_heavy():
    script = "import sys, tiltyard.cli.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, timeout=60)
    assert not {"numpy", "huggingface_hub", "sqlalchemy", "httpx", "torch", "airflow"} & set(loaded.stdout.split())


def test_ids_and_words_stay_whole_in_80_columns():
    row = [10, "huggingfacetb-smollm2-1_47351_v1", "1114 (1010 to 1218)", 5000, "51%", 0.95, "protected"]
    headers = ["#", "Submission", "Rating (95%)", "Battles", "Wins", "Friendly", "Status"]
    console = Console(width=80)
    with console.capture() as printed:
        console.print(tables.table(headers, [row]))
    assert set(" ".join(map(str, headers + row)).split()) <= set(printed.get().split())


def test_text_cannot_steer_the_terminal():
    assert plain("\x1b[2J[red]a\nb").plain == "\ufffd[2J[red]a\nb"
