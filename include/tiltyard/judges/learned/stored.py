"""A version of the learned judge as an artifact: its head, with its report in the manifest."""

import tempfile
from pathlib import Path

from tiltyard.artifacts.checkpoint import add_file, fetch, seal
from tiltyard.artifacts.store import Store
from tiltyard.judges.learned.head import Head
from tiltyard.submission.votes.judge_names import learned_artifact
from tiltyard.submission.votes.learning import JudgeVersion

_HEAD = "head.json"


def write_version(store: Store, version: JudgeVersion, head: Head) -> None:
    artifact, report = learned_artifact(version.name), version.model_dump(mode="json", exclude={"in_use"})
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, _HEAD)).write_text(head.model_dump_json())
        seal(store, artifact, [add_file(store, artifact, file, _HEAD)], {"report": report})


def read_head(store: Store, name: str) -> Head:
    with tempfile.TemporaryDirectory() as scratch:
        return Head.model_validate_json((fetch(store, learned_artifact(name), Path(scratch)) / _HEAD).read_bytes())
