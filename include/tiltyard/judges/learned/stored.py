"""A version of the learned judge as an artifact: its head, with its report in the manifest."""

import tempfile
from pathlib import Path

from tiltyard.artifacts.checkpoint import add_file, fetch, seal
from tiltyard.artifacts.store import Store
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.judges.learned.head import Head
from tiltyard.submission.votes.judge_names import learned_artifact
from tiltyard.submission.votes.learning import JudgeVersion

_HEAD = "head.json"


class LostJudge(TiltyardError):
    pass


def write_version(store: Store, version: JudgeVersion, head: Head) -> None:
    artifact, report = learned_artifact(version.name), version.model_dump(mode="json", exclude={"in_use"})
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, _HEAD)).write_text(head.model_dump_json())
        seal(store, artifact, [add_file(store, artifact, file, _HEAD)], {"report": report})


def read_head(store: Store, name: str) -> Head:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return Head.model_validate_json((fetch(store, learned_artifact(name), Path(scratch)) / _HEAD).read_bytes())
    except TransientError:
        raise
    except (TiltyardError, ValueError) as error:
        cause = error if isinstance(error, TiltyardError) else "its files are damaged, or from a newer Tiltyard"
        raise LostJudge(
            f"the judge {name} cannot be read ({cause}). `tiltyard judges use` goes back to another version, and "
            "`tiltyard judges train` makes a new one"
        ) from None
