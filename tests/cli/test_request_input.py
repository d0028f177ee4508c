import json
from itertools import product

import pytest
import yaml

from tiltyard.cli.request_input import read_request, read_request_file
from tiltyard.errors import InputError
from tiltyard.submission.request import parse_request

REQUEST = {
    "model_repo": "org/model",
    "model_name": "Zoë’s café",  # noqa: RUF001
    "generation_params": {"min_p": 0.00001, "stopping_words": ["\n", "no"]},
    "formatter": {"bot_template": "{bot_name}: “{message}”\n"},
}
BY_HAND = """\
---
# a comment
model_repo: org/model
model_name: Zoë’s café
min_p: 1e-5
stopping_words: ["\\n", "no"]
bot_template: |
  {bot_name}: “{message}”
"""  # noqa: RUF001


def bomb(first, later):
    return "\n".join(
        [f"a0: &a0 {first}", *(f"a{n + 1}: &a{n + 1} {later % ', '.join([f'*a{n}'] * 9)}" for n in range(12))]
    )


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (file := tmp_path / "request").write_bytes(text.encode(encoding))
        return read_request_file(file, None, [])

    return read


@pytest.mark.parametrize(
    "text",
    [json.dumps(REQUEST), json.dumps(REQUEST, indent="\t", ensure_ascii=False), yaml.safe_dump(REQUEST), BY_HAND],
    ids=["json", "indented", "yaml", "by-hand"],
)
def test_every_saved_form_gives_the_same_request(read, text):
    encodings = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
    for encoding, line_end in product(encodings, ["\n", "\r\n", "\r"]):
        assert read(text.replace("\n", line_end), encoding) == parse_request(REQUEST), (encoding, line_end)


def test_variants_may_share_values_through_aliases(read):
    first, second = read("- &base {model_repo: org/model, top_k: 5, best_of: 3}\n- {<<: *base, top_k: 6}")
    assert second == parse_request({"model_repo": first.model_repo, "top_k": 6, "best_of": 3})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(bomb("[x]", "[%s]"), "more than 10,000 keys and values", id="aliases"),
        pytest.param(bomb("{x: 1}", "{<<: [%s]}"), "more than 10,000 keys and values", id="merges"),
        pytest.param("formatter: &a [*a]", "inside the value that it stands for", id="cycle"),
        pytest.param("[" * 500_000, "nested more than 20 levels", id="deep-json"),
        pytest.param("a: " + "[" * 500_000, "nested more than 20 levels", id="deep-yaml"),
        pytest.param("top_k: 0x" + "f" * 5_000, "line 1 has a number of more than 100", id="long-number"),
        pytest.param("#" * 1_000_001, "larger than the limit", id="large"),
        ("a: 1\ntop_k: !!bool maybe", "line 2 has a value that is not a valid bool"),
        ("revision: 2024-13-45", "not a valid timestamp"),
        ('bot_template: "\\0"', "has a NUL"),
        ('{"model_repo": "./\\ud800"}', "half of a surrogate pair"),
        ("formatter:\n\tbot_template: x", "line 2"),
        ("", "must hold an object"),
    ],
)
def test_a_bad_file_is_told_why(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("pair", "cause"),
    [("top_k=" + "[" * 100_000, "nested more than 20 levels"), ("bot_template=Zo\udceb", "half of a surrogate pair")],
    ids=["deep", "not-utf-8"],
)
def test_a_bad_pair_is_told_why(pair, cause):
    with pytest.raises(InputError, match=cause):
        read_request("org/model", [pair])
