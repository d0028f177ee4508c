"""Writes this release's fixture: `python -m tests.compatibility.write_fixture`. Never rewrite an earlier release's.

Admission, the quantizer, the ratings and the backup are the real ones. The scores and the votes are made up.
"""

import json
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import sqlalchemy as sa

from tests.compatibility.contents import answer_of, records_of
from tests.support import tiny_models
from tests.support.chat_templates import TEMPLATES
from tests.support.results import measured
from tests.support.yard import FakeServers, Yard
from tiltyard.admin.backup import back_up
from tiltyard.artifacts.checkpoint import MANIFEST
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import rating
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.quantize import Quantize
from tiltyard.quantizer.build import work
from tiltyard.quantizer.spec import QuantizeSpec
from tiltyard.records import battles, submissions
from tiltyard.settings import Settings
from tiltyard.submission.chat import ChatRequest, Turn
from tiltyard.submission.votes.battle import Battle


class QuantizingYard(Yard):
    def quantize(self, job):
        step, store = Quantize(job), self.platform.store
        if step.prepare():
            work(QuantizeSpec.model_validate_json(store.read(f"{step.prefix}/spec.json")), store)
            step.accept({})
            store.delete(step.prefix)


def populate(yard):
    """Two live models that share an artifact, which is returned, and one that failed."""
    left, right = (yard.live(quantization="w8a16", formatter=name).record() for name in ("chatml", "chat_template"))
    going_live.settle(yard.admitted(model_name="never deployed"))
    texts = {
        "conversation": ChatRequest(memory="A sailor.", chat_history=[Turn(sender="user", message="Ça va?")]),
        "left_reply": "Aye.",
        "right_reply": "Nay.",
    }
    votes = [
        Battle(
            battle_id=f"{kind}-{number}",
            left=left.submission_id,
            right=right.submission_id,
            kind=kind,
            winner=winner,
            voter="made-up",
            **(texts if number else {}),
        )
        for kind in ("human", "judge")
        for number, winner in enumerate(["left", "left", "right", "tie"])
    ]
    with yard.platform.db.write() as db:
        submissions.save(db, measured(left))
        battles.add(db, votes)
    rating.refresh(yard.platform)
    return left.artifact


def rename_folder(platform, artifact, old, new):
    """So that the fixture names no folder of the machine that wrote it."""
    with platform.db.write() as db:
        documents = [("documents", "document"), ("documents", "internal"), ("projections", "json")]
        for table, column in [("submissions", "model_repo"), *documents, ("log_items", "entry")]:
            db.execute(
                sa.text(f"UPDATE {table} SET {column} = replace({column}, :old, :new)"), {"old": old, "new": new}
            )
        for record in submissions.find(db):  # its projection has fields that are cut from the path
            submissions.save(db, record)
    key = f"{artifact}/{MANIFEST}"
    platform.store.write(key, platform.store.read(key).replace(old.encode(), new.encode()))


def main():
    fixture = Path(__file__).with_name("releases") / version("tiltyard")
    fixture.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        platform = Platform(Settings(home=scratch / "home", memory_gb=20, rating_min_battles=2, folder_roots=[scratch]))
        platform.db.migrate()
        platform.servers = FakeServers()
        model = tiny_models.causal(scratch / "tiny-llama", hidden_size=32, intermediate_size=64, num_hidden_layers=1)
        (model / "chat_template.jinja").write_text(TEMPLATES["qwen2"])
        with patch("tiltyard.pipeline.deployments.deploy.await_completion", FakeServers.await_completion):
            artifact = populate(QuantizingYard(platform, model))
        rename_folder(platform, artifact, str(scratch), "/models")
        back_up(platform, fixture / "backup")
        expected = {"stored": records_of(platform), "answers": {artifact: answer_of(platform, artifact)}}
    (fixture / "expected.json").write_text(json.dumps(expected) + "\n")
    assert not [path for path in fixture.rglob("*") if path.is_file() and scratch.name.encode() in path.read_bytes()]


if __name__ == "__main__":
    main()
