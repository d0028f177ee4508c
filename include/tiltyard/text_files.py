"""The one place where people's files become text."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import chardet
import rapidjson

from tiltyard.errors import InputError

LENIENT = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_REFUSED_ENCODINGS = ["gb18030", "big5", "cp932", "cp949"]  # unless named, they would pass for Windows-1252
# Colour codes and the like would make a text seem binary, and HTML that it quotes would declare its encoding.
_MISLEADING = bytes.maketrans(b"\x07\x08\x1a\x1b<", b"     ")
# What Windows-1252 makes of some rows in UTF-8, or of another alphabet.
_GIBBERISH = re.compile("Ã[\xa0-\xbf]|â€|[À-ÿ]{4}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x06]")
_FENCED = re.compile(r"(\s*+)```\w*+(.*\n)```\s*", re.DOTALL)
_read_json = rapidjson.Decoder(parse_mode=LENIENT)
_COMMENTS = r"(?:\s|//.*+)*+"
JSON_START = re.compile(_COMMENTS + r"(\{|\[" + _COMMENTS + r"[{\]])")
# A line with a brace is never a title: it may be a row that lost its start.
_TITLE = re.compile(r"(?:[^{}\n]*+\n){0,50}?(?=" + JSON_START.pattern + ")")


def read_text(path: Path, limit_bytes: int) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with no byte order mark and with `\\n` line ends."""
    return decode_text(read_bytes(path, limit_bytes), path)


def decode_text(data: bytes, path: Path) -> str:
    encoding = chardet.detect(
        data.translate(_MISLEADING),
        max_bytes=len(data) + 1,
        include_encodings=_ENCODINGS + _REFUSED_ENCODINGS,
        compat_names=False,
    )["encoding"]
    try:
        text = data.decode(encoding) if encoding in _ENCODINGS else None
    except UnicodeDecodeError:
        text = None
    if text is None or _CONTROL_CHARACTER.search(text) or (encoding == "cp1252" and _GIBBERISH.search(text)):
        raise InputError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if fenced := _FENCED.fullmatch(text):  # as copied from a page or a chat. Its lines keep their numbers.
        return fenced[1] + fenced[2]
    return text


def without_title(text: str) -> str | None:
    """The JSON below any title lines, with its line numbers kept. None if there is no JSON."""
    title = _TITLE.match(text)
    return title and "\n" * title[0].count("\n") + text[title.end() :]


def read_json_lines(path: Path, limit_bytes: int) -> list[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file with its line number, or of one JSON array with its position from 1."""
    return list(json_objects(read_text(path, limit_bytes), path))


def json_objects(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """As `read_json_lines`, one at a time, from a file's text."""
    unit = row_unit(text)
    rows: Iterable[tuple[int, Any]]
    if unit == "item":
        rows = enumerate(_parse(text, path, first_line=1), 1)
    else:
        # Not splitlines(), which also splits at separators that are legal inside a JSON string.
        lines = enumerate(text.split("\n"), 1)
        rows = ((number, _parse(line, path, number)) for number, line in lines if line.lstrip()[:2] not in ("", "//"))
    for number, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{path}, {unit} {number}: expected a JSON object")
        yield number, row


def row_unit(json_text: str) -> str:
    """What the numbers of `json_objects` count."""
    return "item" if re.match(_COMMENTS + r"\[", json_text) else "line"


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size to ask for, so read one byte too many.
            data = file.read(limit_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, not a file") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise InputError(f"{path} is larger than the limit of {limit_bytes:,} bytes")
    return data


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return _read_json(text)
    except rapidjson.JSONDecodeError as error:
        place, cause = str(error).split(": ", 1)  # such as "Parse error at offset 10: Invalid value."
        lines = text.encode()[: int(place.split()[-1])].decode(errors="ignore").split("\n")
        line, column = first_line + len(lines) - 1, len(lines[-1]) + 1
        raise InputError(f"{path}, line {line}, column {column}: not valid JSON ({cause.rstrip('.')})") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}, line {first_line}: the JSON is nested too deeply or has too long a number") from None
