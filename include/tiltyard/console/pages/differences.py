"""The settings of several submissions, to show where they differ."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tiltyard.submission.defaults import OPENAI_NAMES
from tiltyard.submission.names import short_revision
from tiltyard.submission.record import Record
from tiltyard.submission.request import FLAT_KEYS, HOSTED_FIELDS, SubmissionRequest

UNRESOLVED = object()  # in place of a value that the rollout has not worked out

# The name heads its column, and the others are shown under the names that `_settings` gives them.
_SHOWN_OTHERWISE = {
    *("model_name", "model_repo", "provider", "provider_model", "submissions", "labels"),
    *(group for group, _ in FLAT_KEYS.values()),
}
_PLAIN_FIELDS = [name for name in SubmissionRequest.model_fields if name not in _SHOWN_OTHERWISE]
_OF_EVERY_KIND = {"submission_type", "experiment"}
_FROM_ADMISSION = ("model_size", "resolved_reward_model")


class Settings(NamedTuple):
    differing: dict[str, list[Any]]  # each record's value, in their order
    shared: dict[str, Any]
    unresolved: list[str]  # those that may yet turn out to differ


def settings_of(records: Sequence[Record]) -> Settings:
    rows, found = [_settings(record) for record in records], Settings({}, {}, [])
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        # A blend has few settings of its own. Among several models, that would make every setting differ.
        own = [row[name] for row in rows if name in row]
        compared = own if len(own) > 1 and not name.startswith("label ") else values
        known = [value for value in compared if value is not UNRESOLVED]
        if any(value != known[0] for value in known):
            found.differing[name] = values
        elif len(known) < len(compared):
            found.unresolved.append(name)
        elif known[0] is not None:
            found.shared[name] = known[0]
    return found


def _settings(record: Record) -> dict[str, Any]:
    """Those that its kind has. A blend's members keep their own, and a provider gets only what was set."""
    request, members = record.internal.request, ",".join(sorted(record.submissions))
    found: dict[str, Any] = {"language_model": members or record.language_model}
    for name in _PLAIN_FIELDS:
        if record.model_repo or name in _OF_EVERY_KIND or (record.provider and name in HOSTED_FIELDS):
            value = getattr(record if name in Record.model_fields else request, name)
            found[name] = None if value in ("", {}) else value
    found |= {f"label {name}": value for name, value in record.labels.items()}
    if record.provider_options is not None:
        return found | {key: record.provider_options.get(OPENAI_NAMES.get(key, key)) for key in FLAT_KEYS}
    if record.is_blend:
        return found
    found |= {key: getattr(getattr(record, group), field) for key, (group, field) in FLAT_KEYS.items()}
    found |= {name: getattr(record, name) for name in (*_FROM_ADMISSION, "quantization_scheme")}
    return found | dict.fromkeys(_unresolved(record), UNRESOLVED)


def _unresolved(record: Record) -> list[str]:
    """Admission pins the revisions, and fills what was left unset from the repo. The build settles the scheme."""
    if record.quantization_scheme:
        return []
    asked = record.internal.asked
    unset = [key for key, (group, field) in FLAT_KEYS.items() if field not in asked.get(group, {})]
    found = ["quantization_scheme", *(key for key in unset if key == "max_input_tokens")]
    if record.internal.plan is None:
        revisions = {name: getattr(record, name) or "" for name in ("revision", "base_revision")}
        found += [name for name, value in revisions.items() if short_revision(value) == value]  # such as a branch
        found += [*_FROM_ADMISSION, *([] if record.base_repo else ["base_repo"])]
        found += [key for key in unset if FLAT_KEYS[key][0] != "reward_formatter"]
    return found
