"""What a training keeps in the store while it runs. Its step has no database, so those files hold people's texts."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, TypeAdapter

from tiltyard.artifacts.store import Store
from tiltyard.errors import InputError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.records.gateway import erasure
from tiltyard.submission.runs import RunRef
from tiltyard.submission.votes.learning import Label

STEP = "train"
_RUN, _PAIRS, _ORIGINS = "run.json", "pairs.json", f"{STEP}/origins.json"
_WITHDRAWN = "the training's files were removed, as happens when someone whose texts they hold is forgotten"


class Origin(BaseModel, frozen=True):
    """Of one label."""

    person: str
    timestamp: datetime
    subject: str  # the digest of its texts


_PAIRS_TYPE, _ORIGINS_TYPE = TypeAdapter(list[Label]), TypeAdapter(dict[str, Origin])


@dataclass(frozen=True)
class RunFiles:
    store: Store
    key: str  # of the run

    @classmethod
    def begin(cls, store: Store, run: RunRef) -> "RunFiles":
        """A training has no submission, and so no claim. Reconcile finds its run by this file."""
        store.prepare()
        store.write(f"steps/{run.key}/{_RUN}", run.model_dump_json(include={"dag_id", "run_id"}).encode())
        return cls(store, run.key)

    def run(self) -> RunRef | None:
        """None if they are not a training's."""
        return RunRef.model_validate_json(content) if (content := self._read(_RUN)) else None

    def save_pairs(self, pairs: list[Label]) -> None:
        self.store.write(f"steps/{self.key}/{_PAIRS}", _PAIRS_TYPE.dump_json(pairs))

    def pairs(self) -> list[Label]:
        if (content := self._read(_PAIRS)) is None:
            raise InputError("this run has no uploaded pairs; `tiltyard judges train --file PAIRS` starts one that has")
        return _PAIRS_TYPE.validate_json(content)

    def save_origins(self, origins: dict[str, Origin]) -> None:
        self.store.write(f"steps/{self.key}/{_ORIGINS}", _ORIGINS_TYPE.dump_json(origins))

    def origins(self) -> dict[str, Origin]:
        """By label."""
        if (content := self._read(_ORIGINS)) is None:
            raise TransientError(_WITHDRAWN)
        return _ORIGINS_TYPE.validate_json(content)

    def require_not_withdrawn(self) -> None:
        """Cheaper than reading them."""
        if not any(file.key.endswith(_ORIGINS) for file in self.store.files(f"steps/{self.key}")):
            raise TransientError(_WITHDRAWN)

    def remove(self) -> None:
        self.store.delete(f"steps/{self.key}")

    def _read(self, name: str) -> bytes | None:
        return self.store.read(f"steps/{self.key}/{name}")


def withdraw_erased(platform: Platform) -> None:
    """Stop any training that has texts from before their author's erasure. Its task then tries again."""
    store = platform.store
    for key in [file.key for file in store.files("steps") if file.key.endswith(_ORIGINS)]:
        origins = _ORIGINS_TYPE.validate_json(store.read(key) or b"{}").values()
        with platform.db.read() as db:
            erased = erasure.recent(db)
        if any(each.person in erased and each.timestamp <= erased[each.person] for each in origins):
            store.delete(key.rpartition("/")[0])
