"""What a training keeps in the store while it runs. Its step has no database, so those files hold people's texts."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, TypeAdapter

from tiltyard.artifacts.store import Store
from tiltyard.errors import InputError
from tiltyard.submission.runs import RunRef
from tiltyard.submission.votes.learning import Label

STEP = "train"
_RUN, _PAIRS, _ORIGINS = "run.json", "pairs.json", f"{STEP}/origins.json"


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
        return _ORIGINS_TYPE.validate_json(self._read(_ORIGINS) or b"{}")

    def remove(self) -> None:
        self.store.delete(f"steps/{self.key}")

    def _read(self, name: str) -> bytes | None:
        return self.store.read(f"steps/{self.key}/{name}")


def withdraw(store: Store, erased: Mapping[str, datetime]) -> bool:
    """Stop any training that has texts from before their author's erasure, and say whether one had.

    Without its spec a step leaves no result, and its task then tries again.
    """
    found = False
    for key in [file.key.split("/")[1] for file in store.files("steps") if file.key.endswith(_ORIGINS)]:
        origins = RunFiles(store, key).origins().values()
        if any(each.person in erased and each.timestamp <= erased[each.person] for each in origins):
            store.delete(f"steps/{key}/{STEP}")
            found = True
    return found
