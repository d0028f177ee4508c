"""Rewrites what pydantic and zod commonly write, and llguidance refuses. Whatever fits the result fits the original."""

import re
from typing import Any

from tiltyard.submission.structure import Function, Schema

_ONE_OR_A_LIST = {"items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf"}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_COMBINING = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}
_NO_EFFECT = [("uniqueItems", False), ("propertyNames", {"type": "string"}), ("pattern", "")]
_LARGEST_INTEGER = 2**53 - 1
# Any other format is only a remark, such as pydantic's `path`.
_STANDARD_FORMAT = re.compile(
    r"date|(date-)?time|duration|(idn-)?(email|hostname)|ipv[46]|[ui]ri(-reference|-template)?|uuid|regex|.*json-pointer"
)
_LEAP_YEAR = "[0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00"
_DAY = f"([1-9][0-9]{{3}}-(0[13-9]-..|1.-..|02-([01].|2[0-8]))|({_LEAP_YEAR})-02-29)"
# llguidance's own allow the year 0, any 29 February and a leap second, which apps then refuse.
_PATTERNS = {
    "date": f"^{_DAY}$",
    "date-time": f"^{_DAY}.{{7}}[0-5]",
    "time": "^.{6}[0-5]",
    "uuid4": "^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$",
}
_ZODS_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
_EMAIL = r"^[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$"


def enforceable(schema: Schema) -> Schema:
    """An object gets only the properties that it names, as a weak model would add others until its tokens ran out."""
    return _rewritten(schema, closes=not _combines(schema))


def arguments_of(function: Function) -> Schema:
    schema: Schema = {"type": "object"} | (function.parameters or {"properties": {}})
    return {"additionalProperties": False} | schema if schema.get("properties") == {} else schema


def _combines(given: Any) -> bool:
    """Whether a value must fit several schemas at once, or just one of several. Closing one could then change that."""
    if isinstance(given, dict):
        is_beside = "properties" in given and not _COMBINING.isdisjoint(given)
        return is_beside or "allOf" in given or "oneOf" in given or _combines(list(given.values()))
    return isinstance(given, list) and any(map(_combines, given))


def _rewritten(given: Any, closes: bool) -> Any:
    if isinstance(given, list):
        return [_rewritten(each, closes) for each in given]
    if not isinstance(given, dict):
        return given
    if given == {"not": {}}:
        return False
    schema = {key: _of_part(key, value, closes) for key, value in given.items() if (key, value) not in _NO_EFFECT}
    if schema.get("pattern") == _ZODS_EMAIL:
        schema["pattern"] = _EMAIL
    if isinstance(name := schema.get("format"), str):
        if name in _PATTERNS:
            schema.setdefault("pattern", _PATTERNS[name])
        if not _STANDARD_FORMAT.fullmatch(name):
            del schema["format"]
    match schema:
        case {"propertyNames": {"enum": list(names)}} if schema.keys().isdisjoint({"properties", *_COMBINING}):
            values = schema.get("additionalProperties", True)
            schema |= {"properties": dict.fromkeys(map(str, names), values), "additionalProperties": False}
            del schema["propertyNames"]
    match {"required": []} | schema:
        case {"properties": dict(named), "required": list(required)} if closes and named:
            schema.setdefault("additionalProperties", not named.keys() >= set(map(str, required)))
    return schema


def _of_part(key: str, value: Any, closes: bool) -> Any:
    if key in _ONE_OR_A_LIST:
        return _rewritten(value, closes)
    if key in _BY_NAME and isinstance(value, dict):
        return {name: _rewritten(each, closes) for name, each in value.items()}
    if key in ("maximum", "exclusiveMaximum") and isinstance(value, int | float):
        return min(value, _LARGEST_INTEGER)
    if key in ("minimum", "exclusiveMinimum") and isinstance(value, int | float):
        return max(value, -_LARGEST_INTEGER)
    return value
