"""Strict models, and their errors in plain words."""

import difflib
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tiltyard.errors import InputError, Problem

# A chat of 2,000 messages with tool calls has half as many. Numbers cost less, and a prompt may be a list of token ids.
_MAX_BODY_ITEMS, _MAX_BODY_VALUES = 50_000, 300_000

ModelT = TypeVar("ModelT", bound=BaseModel)
ResultT = TypeVar("ResultT")

MAX_DEPTH = 20
MAX_VALUES = 10_000
MAX_CHARACTERS = 1_000_000
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
TOO_MANY_VALUES = f"has more than {MAX_VALUES:,} keys and values"
# Airflow keeps a run's conf as PostgreSQL's jsonb, which takes neither.
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_MOST_PROBLEMS = 20
# In place of pydantic's own words, by the type of its error.
_PLAIN_WORDS = {
    **dict.fromkeys(("float_parsing", "float_type"), "should be a number"),
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "should be a whole number"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "should be true or false"),
    **dict.fromkeys(("dict_type", "model_type"), "should be an object of named fields"),
    "greater_than": "should be above {gt:.15g}",
    "greater_than_equal": "should be at least {ge:.15g}",
    "less_than": "should be below {lt:.15g}",
    "less_than_equal": "should be at most {le:.15g}",
    "string_too_long": "should have at most {max_length} characters",
    "too_long": "should have at most {max_length} items",
}


class FieldError(ValueError):
    """A validator's refusal as a whole sentence. A validator of the whole model names the `field` that it is about."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class Strict(BaseModel):
    """Base of everything that people type: immutable, with no unknown keys and no NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())


def brief(value: object) -> str:
    """A value as it can be quoted in a message, however large it is."""
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    return shortener.repr(value)


def one_line(error: BaseException) -> str:
    """A library's error as it can be quoted in a sentence, however long it is."""
    return " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__


def keyword(text: str) -> str:
    """A word that has a meaning, however it was typed: ` Left.` is `left`."""
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".")


def unknown_name(what: str, name: object, valid: Iterable[str], *, only_if_alike: bool = False) -> str:
    nearest = difflib.get_close_matches(str(name)[:100].lower(), list(valid), n=1, cutoff=0.6 if only_if_alike else 0)
    return f"unknown {what} {brief(name)}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")


def refuse_unknown_keys(given: Mapping[Any, Any], valid: Iterable[str], what: str = "key") -> None:
    known = list(valid)
    if unknown := [key for key in given if key not in known]:
        raise InputError.of(
            Problem(unknown_name(what, key, known, only_if_alike=True), str(key)[:100]) for key in unknown[:5]
        )


def require_storable(conf: object) -> None:
    """Refuse a conf that is too large or too deep, or that has text which a database would not take."""
    values = characters = 0
    waiting: list[tuple[str | None, object, int]] = [(None, conf, 1)]
    while waiting:
        field, value, depth = waiting.pop()
        if isinstance(value, str):
            if (characters := characters + len(value)) > MAX_CHARACTERS:
                raise InputError(f"the request has more than {MAX_CHARACTERS:,} characters")
            if found := _UNSTORABLE.search(value):
                what = "a NUL character" if found[0] == "\0" else "half of a surrogate pair"
                raise InputError(f"{brief(field)} has {what}, which cannot be stored", field)
        elif isinstance(value, Mapping | list | tuple):
            if depth > MAX_DEPTH:
                raise InputError(f"the request {TOO_DEEP}")
            if (values := values + len(value) * (2 if isinstance(value, Mapping) else 1)) > MAX_VALUES:
                raise InputError(f"the request {TOO_MANY_VALUES}")
            members = value.items() if isinstance(value, Mapping) else ((field, item) for item in value)
            waiting += ((name and str(name)[:100], item, depth + 1) for name, item in members)


def why_crowded(body: bytes) -> str | None:
    """Of JSON, by its punctuation, as every other request would wait while it was parsed and checked."""
    if len(body) <= _MAX_BODY_ITEMS:
        return None
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * _MAX_BODY_ITEMS + 2)
    strings, between = len(pieces) // 2, b"".join(pieces[::2])
    if strings + between.count(b"[") + between.count(b"{") > _MAX_BODY_ITEMS:
        return f"the body has more than {_MAX_BODY_ITEMS:,} strings, lists and objects"
    return f"the body has more than {_MAX_BODY_VALUES:,} values" if between.count(b",") >= _MAX_BODY_VALUES else None


def explain(error: ValidationError) -> str:
    return explain_each(error.errors(include_url=False))


def explain_each(errors: Sequence[Mapping[str, Any]]) -> str:
    return str(refusal_of(errors))


def refusal_of(errors: Sequence[Mapping[str, Any]]) -> InputError:
    return InputError.of(map(problem_of, errors[:_MOST_PROBLEMS]))


def problem_of(error: Mapping[str, Any]) -> Problem:
    kind, details, place = error["type"], error.get("ctx", {}), place_of(error)
    if kind == "json_invalid":
        return Problem(f"not valid JSON: {details['error']}")
    if isinstance(cause := details.get("error"), FieldError):
        return Problem(str(cause), ".".join(filter(None, [place, cause.field])))
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if kind == "missing":
        message = "is required"
    elif kind != "value_error":
        with suppress(KeyError, TypeError, ValueError):  # another type, or a limit that is not a number
            message = _PLAIN_WORDS[kind].format(**details)
        message = f"{message[0].lower()}{message[1:]}, not {brief(error.get('input'))}"
    return Problem(f"{place}: {message}", place) if place else Problem(message)


def place_of(error: Mapping[str, Any]) -> str:
    """Such as `messages.0.role`. An unknown key may be of any length."""
    return ".".join(str(part)[:100] for part in error["loc"])


def parse(model: type[ModelT], given: Mapping[str, Any]) -> ModelT:
    """Validate what a person sent. Null means unset, because the trigger form sends every empty field as null."""

    def read(fields: Mapping[str, Any]) -> ModelT:
        require_storable(fields)
        refuse_unknown_keys(fields, model.model_fields)
        try:
            return model.model_validate({key: value for key, value in fields.items() if value is not None})
        except ValidationError as error:
            raise refusal_of(error.errors(include_url=False)) from None

    return with_every_problem(read, given)


def with_every_problem(read: Callable[[Mapping[str, Any]], ResultT], given: Mapping[str, Any]) -> ResultT:
    """A reader stops at its first refusal, so it is tried again without the refused fields, to find the next."""
    found: list[Problem] = []
    while len(found) < _MOST_PROBLEMS:
        try:
            result = read(given)
        except InputError as error:
            # What only follows from a field's having been left out is no mistake of the sender's.
            refused = {each.key for each in found}
            found += [each for each in error.problems if refused.isdisjoint([each.key, *_words(each.message)])]
            keys = {each.key for each in error.problems}
            if keys.isdisjoint(given):
                break
            given = {key: value for key, value in given.items() if key not in keys}
        else:
            if not found:
                return result
            break
    raise InputError.of(found)


def _words(message: str) -> list[str]:
    """Those that may name a field."""
    return re.findall(r"(?<=`)\w+(?=`)|\w+_\w+", message)


@contextmanager
def about_field(field: str) -> Iterator[None]:
    """A refusal that is raised inside, and that names no field, is about this one."""
    try:
        yield
    except InputError as error:
        error.problems = [replace(each, field=each.field or field) for each in error.problems]
        raise


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
