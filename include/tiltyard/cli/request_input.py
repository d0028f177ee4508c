"""Requests from the command line: a repo, a file and --set pairs."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import rapidjson
import yaml

from tiltyard.api_client.folders import REPO_KEYS, locate_repos
from tiltyard.errors import InputError
from tiltyard.submission.request import FLAT_KEYS, IDENTITIES, SubmissionRequest, edit_request, parse_request
from tiltyard.submission.typed_text import read_list, read_stop_words, unescaped
from tiltyard.text_files import LENIENT, read_text
from tiltyard.validation import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY_VALUES, brief, require_storable

MAX_FILE_BYTES = 1_000_000
MAX_VARIANTS = 64
_MAX_NUMBER_LENGTH = 100
_DOTTED_KEYS = {f"{group}.{field}": key for key, (group, field) in FLAT_KEYS.items()}
_TEXT_KEYS = {
    *REPO_KEYS,
    "revision",
    "base_revision",
    "model_name",
    "experiment",
    "gpu_pool",
    "provider",
    "provider_model",
}
_LABEL = "labels."


def read_request(repo: str | None, pairs: Sequence[str]) -> SubmissionRequest:
    return _layered(_command_line(repo, pairs))


def read_request_file(
    file: Path, repo: str | None, pairs: Sequence[str]
) -> SubmissionRequest | list[SubmissionRequest]:
    """A list if the file has variants. The command line wins over a variant, and a variant over the rest."""
    edits, content = _command_line(repo, pairs), read_document(file)
    shared = {"variants": content} if isinstance(content, list) else content
    if (variants := shared.pop("variants", None)) is None:
        return _layered(locate_repos(shared), edits)
    if not isinstance(variants, list) or not variants:
        raise InputError(f"{file}: the variants must be a list of at least one, not {brief(variants)}")
    if len(variants) > MAX_VARIANTS:
        raise InputError(f"{file} has {len(variants):,} variants, and the limit is {MAX_VARIANTS}")
    requests = []
    for number, variant in enumerate(variants, start=1):
        try:
            if not isinstance(variant, dict):
                raise InputError(f"expected an object of named fields, not {brief(variant)}")
            requests.append(_layered(locate_repos(shared), locate_repos(variant), edits))
        except InputError as error:
            raise InputError(f"{file}, variant {number}: {error}") from None
    return requests


def _command_line(repo: str | None, pairs: Sequence[str]) -> dict[str, Any]:
    return ({} if repo is None else locate_repos({"model_repo": repo})) | read_pairs(pairs)


def _layered(*layers: dict[str, Any]) -> SubmissionRequest:
    """Each layer edits the one before. No request is valid without its identity, so every layer gets the final one."""
    identity = {key: layer[key] for layer in layers for key in chain(*IDENTITIES) if layer.get(key) is not None}
    request = parse_request(layers[0] | identity)
    for edits in layers[1:]:
        labels = {"labels": request.labels | edits["labels"]} if isinstance(edits.get("labels"), dict) else {}
        request = edit_request(request, edits | identity | labels)
    return request


def read_pairs(pairs: Sequence[str], other_labels: Mapping[str, str] | None = None) -> dict[str, Any]:
    """`labels.NAME` adds to the other labels, where `labels` replaces them."""
    values: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {brief(pair)}")
        key = _DOTTED_KEYS.get(name.strip(), name.strip())
        value = _read_value(key, text)
        require_storable({key: value})
        if key in values and values[key] != value:
            raise InputError(f"--set gives {key} twice, with different values")
        values[key] = value
    if labels := {key.removeprefix(_LABEL): values.pop(key) for key in list(values) if key.startswith(_LABEL)}:
        if "labels" in values:
            raise InputError(f"--set gives both labels and {_LABEL}NAME; give one")
        values["labels"] = dict(other_labels or {}, **labels)
    return locate_repos(values)


def _read_value(key: str, text: str) -> Any:
    if key.endswith("_template"):
        return unescaped(text)
    if key == "system_prompt":  # prose, in which `\times` or `C:\temp` has no tab
        return text.replace("\\n", "\n")
    if key.startswith(_LABEL):
        return text
    if key in _TEXT_KEYS:
        return text or None
    if key == "stopping_words" and text != "null":
        return read_stop_words(text)
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"the value of {brief(key)} {TOO_DEEP}") from None
    except ValueError:
        return read_list(text) if key == "submissions" else text


class _BoundedLoader(yaml.SafeLoader):
    """Keeps the limits while it reads, since a few lines of aliases can stand for billions of values."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        if self._depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it {TOO_DEEP}")
        is_alias, before = self.check_event(yaml.AliasEvent), self._values
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias and node not in self._sizes:
            raise yaml.YAMLError("an alias is inside the value that it stands for")
        self._values += self._sizes[node] if is_alias else 1
        self._sizes[node] = self._values - before
        if self._values > MAX_VALUES:
            raise yaml.YAMLError(f"it {TOO_MANY_VALUES}, with its aliases written out")
        # PyYAML lets a repeated key silently replace the first.
        if isinstance(node, yaml.MappingNode):
            _unique([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind, line = node.tag.rpartition(":")[2], node.start_mark.line + 1
        if kind in ("int", "float") and len(node.value) > _MAX_NUMBER_LENGTH:
            raise yaml.YAMLError(f"line {line} has a number of more than {_MAX_NUMBER_LENGTH} characters")
        try:
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise yaml.YAMLError(f"line {line} has a value that is not a valid {kind}") from None


class _UniqueKeysDecoder(rapidjson.Decoder):
    def start_object(self) -> list[tuple[str, Any]]:
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return _unique(pairs)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise yaml.YAMLError(f"the key {brief(key)} appears twice")
        values[key] = value
    return values


def read_document(path: Path) -> dict[str, Any] | list[Any]:
    text = read_text(path, MAX_FILE_BYTES)
    try:
        # JSON goes first, because YAML refuses the tabs that JSON may be indented with.
        try:
            content = _UniqueKeysDecoder(parse_mode=LENIENT)(text)
        except ValueError:
            content = yaml.load(text, _BoundedLoader)
    except RecursionError:
        raise InputError(f"{path} {TOO_DEEP}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{path} cannot be read as JSON or YAML: {error}") from None
    if not isinstance(content, dict | list):
        raise InputError(f"{path} must hold an object of named fields or a list of them, not {brief(content)}")
    require_storable(content)
    return content
