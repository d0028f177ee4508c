"""A model's name with its revision, as a judge's votes and a record's reward model have it."""

import re
from pathlib import Path

LEARNED = "learned"  # a version of it is `learned@REVISION`
PEOPLE = "people"
_SHORT_REVISION = 12


def judge_name(model: str, revision: str | None) -> str:
    """As its votes are recorded."""
    return f"{model}@{revision[:_SHORT_REVISION]}" if revision else model


def split_revision(name: str) -> tuple[str, str | None]:
    """`REPO@REVISION` in its two parts. Any other name has no revision."""
    found = re.fullmatch(rf"(.+)@([0-9a-f]{{{_SHORT_REVISION},}})", name)
    return (found[1], found[2]) if found else (name, None)


def is_learned(name: str) -> bool:
    return split_revision(name)[0] == LEARNED


def learned_artifact(name: str) -> str:
    return f"judges/{split_revision(name)[1]}"


def is_same_model(one: str, other: str) -> bool:
    """At any revision. A copy of a repo under another name has the same commit."""
    (model, revision), (other_model, other_revision) = split_revision(one), split_revision(other)
    if revision and judge_name("", revision) == judge_name("", other_revision):
        return True
    return model.casefold() == other_model.casefold() or Path(model).resolve() == Path(other_model).resolve()
