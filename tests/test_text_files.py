import random

import pytest

from tiltyard.errors import InputError
from tiltyard.text_files import read_json_lines, read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text", ["", "a: 1\n", "name: café\n", '{"text": "Zoë said “déjà vu” — for €5"}\n{"text": "naïve"}\n', "é,ü,left\n"]
)
def test_encodings_and_line_ends(file, text, encoding, line_end):
    assert read_text(file(text.replace("\n", line_end).encode(encoding)), 1000) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_odd_text_is_still_text(file, encoding):
    text = "こんにちは 🙂 \x1b[0m ####$$$%%% привет"
    assert read_text(file(text.encode(encoding)), 1000) == text


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(64), random.Random(0).randbytes(900)])
def test_binary_is_refused(file, content):
    with pytest.raises(InputError, match="not a text file"):
        read_text(file(content), 1000)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("gbk", "通义千问,文心一言"),
        ("shift_jis", "こんにちは,モデル"),
        ("cp1251", "Привет мир,Первая модель"),
        ("utf-32", "alpha,beta"),
    ],
)
def test_another_encoding_is_refused_with_the_cure(file, encoding, name):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(file(f"left,right,winner\n{name},left\n".encode(encoding)), 1000)


@pytest.mark.parametrize(
    "text",
    [
        '{"text": "<meta charset=windows-1252> café"}',
        '{"text": "<meta charset=gbk>"}',
        '{"memory":"é→"}',
        "a,\x1b[32mb\x1b[0m,left\n",
        "left,right,winner\na,b,left\n\x1a",
        "Tell me a story\x08 about cats\n",
        pytest.param("a,b,left\n" * 50_000 + "é,b,left\n", id="a late accent"),
    ],
)
def test_valid_utf_8_is_never_taken_for_another_encoding(file, text):
    assert read_text(file(text), 500_000) == text


def test_utf_8_with_a_row_in_another_encoding_is_refused(file):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(file("Tell me about the café, naïve\n".encode() * 50 + "café\n".encode("cp1252")), 10_000)


def test_missing_folder_and_too_large(file, tmp_path):
    for path, cause in [(tmp_path / "no", "does not exist"), (tmp_path, "is a folder"), (file("12345"), "limit of 4")]:
        with pytest.raises(InputError, match=cause):
            read_text(path, 4)
    assert read_text(file("1234"), 4) == "1234"


def test_rows_keep_their_line_numbers(file):
    assert read_json_lines(file('{"a": "x\u2028y"}\n \n{"a": 2}'), 100) == [(1, {"a": "x\u2028y"}), (3, {"a": 2})]


def test_an_array_is_accepted(file):
    assert read_json_lines(file('\n[{"a": 1},\n\n{"a": 2}]'), 100) == [(1, {"a": 1}), (2, {"a": 2})]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{}\n\n{"a": }', "line 3, column 7: not valid JSON"),
        ('[{"é": 1}, // one\n{"中文": }]', "line 2, column 8: not valid JSON"),
        ('{}\n{"a": "\\ud83d"}', "line 2, column 8: .* surrogate pair"),
        ("[{},\n{oops}]", "line 2, column 2"),
        ("{}\n3", "line 2: expected a JSON object"),
        ("[{}, 3]", "item 2: expected a JSON object"),
        pytest.param("[" * 500_000, "nested too deeply", id="deep"),
    ],
)
def test_errors_name_the_place(file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_json_lines(file(content), 1_000_000)
